"""The base class of the two runners: a fixed number of slots that run attempts, and a queue of prefetched ones.

Prefetching lets one claim serve many short jobs. Its size follows the measured throughput, so slow jobs get none.
"""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import monotonic, monotonic_ns
from typing import Any

from django_eddyq.domain.claims import GROUP_INDEX, ID_INDEX
from django_eddyq.worker.base.slot_table import EPOCH_INDEX, SlotTable
from django_eddyq.worker.execution import working_directory
from django_eddyq.worker.execution.attempt import Attempt, AttemptResult
from django_eddyq.worker.execution.interruption import ThreadInterrupter

PREFETCH_WINDOW_SECONDS = 0.04  # Prefetch as many jobs as are expected to start within this time.
PREFETCH_TIMEOUT_SECONDS = 0.1  # Prefetched jobs that wait longer are released to other workers.
MAX_PREFETCH_COUNT = 2000
EFFICIENT_CLAIM_SIZE = 500  # A larger claim is hardly cheaper for each job.
MIN_SAMPLE_INTERVAL_SECONDS = 0.002


class JobSlot:
    """Runs one attempt at a time. Only the thread that runs it writes to the slot, so the counters need no lock."""

    __slots__ = ("attempt", "busy_time_ns", "finished_job_count", "index", "started_job_id", "thread_id")

    def __init__(self, index: int) -> None:
        self.index = index  # In the SlotTable.
        self.attempt: Attempt | None = None
        self.started_job_id = b""  # Encoded for the SlotTable. Empty if the attempt was not allowed to start.
        self.finished_job_count = 0
        self.busy_time_ns = 0
        self.thread_id = 0


class JobRunner(ABC):
    """The JobDispatcher calls `submit`, `get_available_capacity` and the `release_` methods under its lock."""

    def __init__(self, slot_indexes: range, slot_table: SlotTable, on_capacity_available: Callable[[], None]) -> None:
        """`on_capacity_available` wakes the fetchers that are waiting to claim more jobs."""
        self.slots = [JobSlot(index) for index in slot_indexes]
        self._slot_table = slot_table
        self._on_capacity_available = on_capacity_available
        self._is_fetcher_waiting = False
        self._prefetch_queue: SimpleQueue[Any] = SimpleQueue()  # Every attempt passes through it to a slot.
        self._submitted_count = 0
        # For each recent `submit`: its `monotonic()` time, and `_submitted_count` after it.
        self._submissions: deque[tuple[float, int]] = deque()
        # The `monotonic()` time, `finished_job_count` and busy nanoseconds at the last measurement of throughput.
        self._last_sample = monotonic(), 0, 0
        self._jobs_per_second = 0.0  # An exponential moving average.
        self._prefetch_target = 0
        self._low_watermark = 0  # More jobs are claimed once no more than this many wait for a slot.
        working_directory.track_changes()
        working_directory.current_job_getters.add(self._find_calling_job)

    def close(self, timeout: float) -> None:
        """End the threads, and wait up to `timeout` seconds for them."""
        working_directory.current_job_getters.discard(self._find_calling_job)

    @abstractmethod
    def _find_calling_job(self) -> Attempt | None:
        """Return the running attempt of this runner whose code is making the current call."""

    @abstractmethod
    def _create_interrupter(self, slot: JobSlot, attempt: Attempt, blocked_timeout: float) -> ThreadInterrupter: ...

    def interrupt_overdue_jobs(self, blocked_timeout: float) -> None:
        """Start a ThreadInterrupter, with `blocked_timeout` in seconds, for each overdue attempt that has none."""
        for slot in self.slots:
            attempt = slot.attempt
            if attempt and attempt.is_in_task and not attempt.interrupter and attempt.is_overdue():
                attempt.is_stop_signalled = True
                attempt.interrupter = self._create_interrupter(slot, attempt, blocked_timeout)
                # If the task has just ended, its thread may have missed the assignment and would never call `stop`.
                if attempt.is_in_task:
                    attempt.interrupter.start()

    def submit(self, attempts: Sequence[Attempt]) -> None:
        """Queue `attempts`. They start in order, as slots become free."""
        self._submitted_count += len(attempts)
        self._submissions.append((monotonic(), self._submitted_count))
        put = self._prefetch_queue.put
        for attempt in attempts:
            put(attempt)

    @property
    def finished_job_count(self) -> int:
        return sum([slot.finished_job_count for slot in self.slots])

    @property
    def held_job_count(self) -> int:
        """The number of attempts that are running or prefetched."""
        return self._submitted_count - self.finished_job_count

    @property
    def free_slot_count(self) -> int:
        """Negative while prefetched attempts wait for a slot."""
        return len(self.slots) - self.held_job_count

    def get_running_attempts(self) -> list[Attempt]:
        return [attempt for slot in self.slots if (attempt := slot.attempt)]

    def get_available_capacity(self) -> int:
        """Return how many jobs to claim now. After 0, `on_capacity_available` is called once there is capacity."""
        # Set before reading the counters, or a job that ends in between would not wake the fetcher.
        self._is_fetcher_waiting = True
        finished_count = self.finished_job_count
        self._update_prefetch_target(finished_count)
        waiting_count = self._submitted_count - finished_count - len(self.slots)  # Negative if slots are free.
        return self._prefetch_target - waiting_count if waiting_count <= self._low_watermark else 0

    def _update_prefetch_target(self, finished_count: int) -> None:
        now = monotonic()
        sampled_at, previous_finished_count, previous_busy_ns = self._last_sample
        elapsed = now - sampled_at
        if elapsed < MIN_SAMPLE_INTERVAL_SECONDS:
            return
        busy_ns = sum([slot.busy_time_ns for slot in self.slots])
        self._last_sample = now, finished_count, busy_ns
        finished_delta, busy_delta_ns = finished_count - previous_finished_count, busy_ns - previous_busy_ns
        sample_weight = min(1, elapsed / PREFETCH_WINDOW_SECONDS)
        self._jobs_per_second += (finished_delta / elapsed - self._jobs_per_second) * sample_weight
        expected_rate = self._jobs_per_second
        if busy_delta_ns > 0:
            # Slow jobs that end together look like a high rate, so cap it at what their mean duration allows.
            expected_rate = min(expected_rate, len(self.slots) * finished_delta * 1e9 / busy_delta_ns)
        self._prefetch_target = min(int(expected_rate * PREFETCH_WINDOW_SECONDS), MAX_PREFETCH_COUNT)
        # A lower watermark gives fewer, larger claims, but the remaining jobs must last until the next claim returns.
        self._low_watermark = max(self._prefetch_target // 2, self._prefetch_target - EFFICIENT_CLAIM_SIZE)

    def release_stale_prefetched_jobs(self) -> None:
        """Release all prefetched jobs if the oldest has waited PREFETCH_TIMEOUT_SECONDS and every slot is busy."""
        cutoff = monotonic() - PREFETCH_TIMEOUT_SECONDS
        dequeued_count = self._submitted_count - self._prefetch_queue.qsize()
        while self._submissions:
            submitted_at, submitted_count = self._submissions[0]
            if submitted_count <= dequeued_count:
                self._submissions.popleft()
                continue
            # With a free slot the job is about to start, however slow this host is.
            if submitted_at < cutoff and len(self.get_running_attempts()) == len(self.slots):
                self.release_prefetched_jobs()
            return

    def release_prefetched_jobs(self) -> None:
        """Return the jobs that have not started to the store, and reset the measured throughput."""
        with suppress(Empty):
            for _ in range(self._prefetch_queue.qsize()):
                attempt = self._prefetch_queue.get_nowait()
                self._submitted_count -= 1
                attempt.claim.submit_result(attempt.create_release_transition())
        self._submissions.clear()
        self._last_sample = monotonic(), self.finished_job_count, sum([slot.busy_time_ns for slot in self.slots])
        self._jobs_per_second = self._prefetch_target = self._low_watermark = 0
        self._on_capacity_available()

    def _register_thread(self, slot: JobSlot) -> None:
        """Record that the calling thread runs the attempts of `slot`."""
        slot.thread_id = threading.get_ident()
        self._slot_table.set_thread_id(slot.index, threading.get_native_id())

    def _begin_attempt(self, slot: JobSlot, attempt: Attempt) -> bool:
        """Put `attempt` in `slot` and start its timeout. `_end_attempt` must follow, whatever this returns.

        Return False if the job must be released instead: its group is snoozed, or its claim may have been revoked.
        """
        claim = attempt.claim
        attempt.started_at_ns = now_ns = monotonic_ns()
        if timeout_ns := attempt.execution_config.timeout_ns:
            attempt.deadline_ns = now_ns + timeout_ns
        slot.attempt = attempt
        slot.started_job_id = job_id = attempt.claimed_row[ID_INDEX].encode()
        # Before the epoch is read: see `SlotTable.revoke_unstarted_jobs`.
        self._slot_table.record_start(slot.index, job_id, claim.token, now_ns, attempt.deadline_ns)
        snoozed_groups = claim.worker_context.snoozed_groups
        is_snoozed = snoozed_groups and snoozed_groups.get(attempt.claimed_row[GROUP_INDEX], 0) > now_ns
        if is_snoozed or self._slot_table.words[EPOCH_INDEX] != claim.epoch or now_ns >= claim.start_deadline_ns:
            slot.started_job_id = b""
            return False
        return True

    def _end_attempt(self, slot: JobSlot, attempt: Attempt, result: AttemptResult) -> None:
        """Submit `result` to the Completer, free `slot`, and wake the fetchers if more jobs are needed."""
        claim = attempt.claim
        if working_directory.jobs_that_changed_directory:
            working_directory.restore_directory(attempt)
        if slot.started_job_id:
            self._slot_table.record_finish(slot.index, slot.started_job_id, claim.token)
        else:
            self._slot_table.clear_slot(slot.index)
        claim.submit_result(result)
        slot.attempt = None
        slot.busy_time_ns += monotonic_ns() - attempt.started_at_ns
        slot.finished_job_count += 1
        # The + 1 is the attempt that this slot is about to dequeue.
        if self._is_fetcher_waiting and self._prefetch_queue.qsize() <= self._low_watermark + 1:
            self._is_fetcher_waiting = False
            self._on_capacity_available()
