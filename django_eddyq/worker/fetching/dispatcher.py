"""Decides how many jobs a worker claims, and submits each claimed job to the thread runner or the async runner.

A claim cannot select `def` or `async def` jobs, so it is sized for the runner that the queue's previous jobs used.
While that runner is full and the other is not, a look-ahead claim takes the queue's next job, or its next
LOOK_AHEAD_JOB_COUNT jobs if a preview shows one for the other runner among them. It releases those that cannot start.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from time import monotonic

from django_eddyq.conf import get_config
from django_eddyq.domain.claims import LOSSES_INDEX, ClaimedRow
from django_eddyq.domain.errors import UnknownTask
from django_eddyq.domain.transitions import ISOLATION_LOSS_THRESHOLD
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.tasks import registry
from django_eddyq.worker.execution.attempt import Attempt, AttemptResult, create_attempts
from django_eddyq.worker.execution.chunks import ChunkAccumulator
from django_eddyq.worker.execution.claim import Claim
from django_eddyq.worker.execution.pools.runner import JobRunner

LOOK_AHEAD_JOB_COUNT = 500
MAX_LOOK_AHEAD_DELAY_SECONDS = 1.0  # The delay of the next look-ahead claim, after one that started no job.
LOOK_AHEAD_DELAY_SECONDS_PER_JOB = 0.005  # The same after one that did, for each job that it released.
SUSPECT_DELAY_SECONDS = 0.5  # How long suspects are postponed while the supervisor's isolation queue is full.

type IsolationCallback = Callable[[list[Attempt]], bool]
"""Passes the suspects of one claim to isolated processes. Returns False if the supervisor cannot accept them now."""


class JobDispatcher:
    """Called by the fetcher threads and the control loop. Its lock also serializes their calls to the runners."""

    def __init__(
        self,
        thread_runner: JobRunner,
        async_runner: JobRunner,
        max_jobs: int | None,
        on_capacity_available: Callable[[], None],
        isolate_suspects: IsolationCallback | None = None,
    ) -> None:
        """Without `isolate_suspects`, suspects (see crash_isolation.py) run like any other job."""
        self.runners = (thread_runner, async_runner)  # Indexed by a task's `is_async`.
        self.is_closed = False
        self.max_jobs = max_jobs
        self._lock = threading.Lock()
        self._isolate_suspects = isolate_suspects
        self._on_capacity_available = on_capacity_available
        self._chunk_accumulator = ChunkAccumulator()
        self._runners_with_tasks = {self.runners[task.is_async] for task in registry.list_declared_tasks()}
        # By queue with a SLOTS setting, a counter of its unfinished jobs: the list's length. `pop` needs no lock.
        self._used_queue_slots: dict[str, list[None]] = {}
        # By queue, the runner and the chunk size of its latest jobs. Its next jobs are expected to have the same.
        self._expected_runners: dict[str, JobRunner] = {}
        self._expected_chunk_sizes: dict[str, int] = {}
        self._look_ahead_queues: set[str] = set()  # The queues whose current claim is a look-ahead claim.
        self._next_look_ahead_times: dict[str, float] = {}

    @property
    def claimed_count(self) -> int:
        """How many dispatched jobs are running, prefetched, or waiting for their chunk to fill."""
        return sum(runner.held_job_count for runner in self.runners) + len(self._chunk_accumulator)

    @property
    def finished_count(self) -> int:
        return sum(runner.finished_job_count for runner in self.runners)

    def get_running_attempts(self) -> list[Attempt]:
        return [attempt for runner in self.runners for attempt in runner.get_running_attempts()]

    def get_claim_size(self, queue: str, preview_tasks: Callable[[int], Iterable[str]]) -> tuple[int, int]:
        """Return how many jobs to claim from `queue` now, and how many of them can start at once.

        `preview_tasks(limit)` returns the task names of the queue's next `limit` jobs.
        """
        limit, startable = self._compute_claim_size(queue, look_ahead_count=1)
        is_look_ahead = limit and queue in self._look_ahead_queues
        if is_look_ahead and any(map(self._has_free_slot, preview_tasks(LOOK_AHEAD_JOB_COUNT))):
            return self._compute_claim_size(queue, look_ahead_count=LOOK_AHEAD_JOB_COUNT)
        return limit, startable

    def _has_free_slot(self, task_name: str) -> bool:
        try:
            return self.runners[registry.resolve_task(task_name).is_async].free_slot_count > 0
        except UnknownTask:
            return False

    def _compute_claim_size(self, queue: str, look_ahead_count: int) -> tuple[int, int]:
        with self._lock:
            if self.is_closed:
                return 0, 0
            runner = self._expected_runners.get(queue, self.runners[0])
            jobs_per_slot = self._expected_chunk_sizes.get(queue, 1)
            limit = runner.get_available_capacity() * jobs_per_slot
            self._look_ahead_queues.discard(queue)
            if not limit and self._should_look_ahead(queue, runner):
                self._look_ahead_queues.add(queue)
                limit = look_ahead_count
            if (max_jobs := self.max_jobs) is not None:
                limit = min(limit, max_jobs - self.finished_count - self.claimed_count)
            if queue_slot_count := get_config().get_queue(queue).slots:
                limit = min(limit, queue_slot_count - len(self._used_queue_slots.setdefault(queue, [])))
            # At least 1, or a prefetch queue that is never empty would starve the groups that have a rate limit.
            startable = max(1, runner.free_slot_count * jobs_per_slot)
            return max(0, min(limit, BATCH_SIZE)), startable

    def _should_look_ahead(self, queue: str, expected_runner: JobRunner) -> bool:
        thread_runner, async_runner = self.runners
        other_runner = async_runner if expected_runner is thread_runner else thread_runner
        return (
            # A negative count means that the runner prefetches, which it does only if its slots become free quickly.
            expected_runner.free_slot_count == 0
            and other_runner in self._runners_with_tasks
            and monotonic() >= self._next_look_ahead_times.get(queue, 0)
            and other_runner.free_slot_count > 0
        )

    def dispatch_jobs(self, rows: Sequence[ClaimedRow], claim: Claim) -> bool:
        """Submit the jobs of `claim` to the runners. Return True if any of them could not start and was released."""
        queue = claim.request.queue
        if self._isolate_suspects and not self.is_closed:
            suspect_rows = [row for row in rows if row[LOSSES_INDEX] >= ISOLATION_LOSS_THRESHOLD]
            if suspect_rows:
                self._dispatch_suspects(suspect_rows, claim, self._isolate_suspects)
                rows = [row for row in rows if row[LOSSES_INDEX] < ISOLATION_LOSS_THRESHOLD]
        if queue in self._used_queue_slots:
            self._acquire_queue_slots(self._used_queue_slots[queue], len(rows), claim)
        attempts = create_attempts(rows, claim)
        with self._lock:
            if attempts:
                self._expected_chunk_sizes[queue] = attempts[-1].execution_config.chunk_size or 1
            if any(attempt.execution_config.chunk_size for attempt in attempts):
                attempts = self._chunk_accumulator.add_attempts(attempts)
                attempts += self._chunk_accumulator.pop_due_chunks(ignore_deadlines=self.is_closed)
            rejected = self._submit_attempts(queue, attempts)
            if rejected:
                self._delay_look_ahead(queue, len(rejected), len(attempts))
                _release_attempts(rejected)
            return bool(rejected)

    def _submit_attempts(self, queue: str, attempts: list[Attempt]) -> list[Attempt]:
        """Submit each attempt to its runner, and return those that are rejected. The caller holds the lock."""
        is_look_ahead = queue in self._look_ahead_queues
        used_runners, rejected = [], []
        for is_async, runner in enumerate(self.runners):
            matching = [attempt for attempt in attempts if attempt.execution_config.is_async == is_async]
            if not matching:
                continue
            used_runners.append(runner)
            if self.is_closed:
                accepted_count = 0
            elif is_look_ahead:
                accepted_count = max(runner.free_slot_count, 0)
            else:
                accepted_count = len(matching)
            rejected += matching[accepted_count:]
            if accepted_count:
                runner.submit(matching[:accepted_count])
        self._runners_with_tasks.update(used_runners)
        if len(used_runners) == 1 or (used_runners and not is_look_ahead):
            self._expected_runners[queue] = min(used_runners, key=lambda runner: runner.free_slot_count)
        return rejected

    def _delay_look_ahead(self, queue: str, rejected_count: int, attempt_count: int) -> None:
        delay = MAX_LOOK_AHEAD_DELAY_SECONDS
        if rejected_count < attempt_count:
            delay = min(delay, rejected_count * LOOK_AHEAD_DELAY_SECONDS_PER_JOB)
        self._next_look_ahead_times[queue] = monotonic() + delay

    def _dispatch_suspects(self, rows: Sequence[ClaimedRow], claim: Claim, isolate_suspects: IsolationCallback) -> None:
        suspects = create_attempts(rows, claim)
        if not suspects:
            return
        # This makes the next claim large enough to keep the remaining suspects together.
        queue, config = claim.request.queue, suspects[-1].execution_config
        self._expected_runners[queue] = self.runners[config.is_async]
        self._expected_chunk_sizes[queue] = config.chunk_size or 1
        if not isolate_suspects(suspects):
            _release_attempts(suspects, delay=SUSPECT_DELAY_SECONDS)

    def _acquire_queue_slots(self, used_slots: list[None], job_count: int, claim: Claim) -> None:
        """Count `job_count` jobs against their queue's SLOTS, each until its result is submitted."""
        submit_result = claim.submit_result

        def submit_result_and_free_slot(result: AttemptResult) -> None:
            submit_result(result)
            used_slots.pop()
            self._on_capacity_available()

        used_slots += [None] * job_count
        claim.submit_result = submit_result_and_free_slot

    def run_periodic_tasks(self) -> bool:
        """Release stale prefetched jobs and submit due chunks. Return True if a look-ahead claim has become due."""
        with self._lock:
            for runner in self.runners:
                runner.release_stale_prefetched_jobs()
            for chunk in self._chunk_accumulator.pop_due_chunks():
                self.runners[chunk.execution_config.is_async].submit([chunk])
            due_queues = [queue for queue, due_at in self._next_look_ahead_times.items() if due_at <= monotonic()]
            for queue in due_queues:
                del self._next_look_ahead_times[queue]
            return bool(due_queues)

    def close(self) -> None:
        """Accept no more jobs, and release those that have not started."""
        with self._lock:
            if not self.is_closed:
                self.is_closed = True
                _release_attempts(self._chunk_accumulator.pop_due_chunks(ignore_deadlines=True))
                for runner in self.runners:
                    runner.release_prefetched_jobs()


def _release_attempts(attempts: list[Attempt], delay: float = 0) -> None:
    """Return unstarted jobs to their queue, where they are due after `delay` seconds. No attempt is counted."""
    for attempt in attempts:
        attempt.claim.submit_result(attempt.create_release_transition(delay))
