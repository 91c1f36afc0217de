"""`drain` runs jobs one at a time in the calling thread, through the same store, codec and retry rules as a worker."""

import asyncio
import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from asgiref.sync import sync_to_async

from django_eddyq.domain import values
from django_eddyq.domain.claims import ID_INDEX, ClaimResult, StateTransition
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.callbacks import release_pending_callbacks
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import group_queues_by_store, list_stores
from django_eddyq.stores.rules import load_rules
from django_eddyq.tasks.results.handle import JobHandle
from django_eddyq.tasks.schedules import table
from django_eddyq.tasks.schedules.declarations import get_declared_schedules
from django_eddyq.tasks.schedules.firing import TickEnqueuer
from django_eddyq.tasks.schedules.table import ScheduleReconciler
from django_eddyq.testing.attempt_runner import run_attempt
from django_eddyq.testing.clock import advance_clock
from django_eddyq.testing.fake_client import use_fake_clients
from django_eddyq.worker.base.options import WorkerOptions, resolve_queues
from django_eddyq.worker.execution.attempt import Attempt, AttemptResult, create_attempts
from django_eddyq.worker.execution.chunks import ChunkAccumulator
from django_eddyq.worker.execution.claim import Claim
from django_eddyq.worker.execution.worker_context import WorkerContext
from django_eddyq.worker.fetching.claim_requests import create_claim_request
from django_eddyq.worker.reporting.stream_buffer import StreamBuffer


def drain(
    *,
    advance: float | timedelta = 0,
    queues: Sequence[str] | str | None = None,
    max_jobs: int = 10_000,
    schedules: bool = False,
) -> list[JobHandle[Any]]:
    """Run every due job of `queues` (default: all), and those that they enqueue. Return their refreshed handles.

    `advance` (seconds or a timedelta) moves the stores' clock until the test ends, stopping wherever a job or a retry
    becomes due. Stored schedules fire before and after that. `schedules=True` first stores the declared schedules.
    It raises RuntimeError if jobs are still due after `max_jobs` attempts.
    """
    remaining_micros = int(values.parse_seconds(advance, "advance") * values.MICROS_PER_SECOND)
    use_fake_clients()
    runner = JobRunner(resolve_queues(queues, "queues"), max_jobs)
    if schedules:
        ScheduleReconciler(get_declared_schedules()).reconcile()
    with runner.worker_context.resources.exit_stack:
        _fire_schedules()
        while True:
            next_due_delay = runner.run_due_jobs()
            if not remaining_micros:
                return runner.list_handles()
            advance_micros = remaining_micros
            if next_due_delay is not None:
                advance_micros = min(advance_micros, int(next_due_delay * values.MICROS_PER_SECOND) + 1)
            advance_clock(advance_micros)
            remaining_micros -= advance_micros
            if not remaining_micros:
                _fire_schedules()


def _fire_schedules() -> None:
    if not table.get_schedule_queryset().exists():
        return
    enqueuer = TickEnqueuer(get_declared_schedules())
    while True:
        delay = enqueuer.get_next_tick_delay()
        if delay is None or delay > 0 or not enqueuer.enqueue_due_ticks():
            return


class JobRunner:
    """Claims and runs the jobs of `queues` as a worker would, but synchronously."""

    def __init__(self, queues: tuple[str, ...], max_jobs: int) -> None:
        self.worker_context = WorkerContext(self._write_stream)
        self._stream_writes: list[asyncio.Future[None]] = []  # The event loop keeps only weak references to them.
        self._queues_by_store_name = {store.name: names for store, names in group_queues_by_store(queues).items()}
        self._worker_id = WorkerOptions(queues).create_worker_info(os.getpid()).id
        self._max_jobs = max_jobs
        self._attempted_jobs: list[tuple[Store, str]] = []  # The store and job id of each attempt.
        self._rules = load_rules()
        for store in list_stores():
            store.claims.recheck_blocked_groups(self._queues_by_store_name.get(store.name, []))

    def run_due_jobs(self) -> float | None:
        """Run jobs until none is due. Return the seconds until the next is, or None if no job waits for a time."""
        while True:
            delays: list[float] = []
            has_progressed = False
            for store in list_stores():
                if queues := self._queues_by_store_name.get(store.name):
                    has_progressed |= self._poll_store(store, queues, delays)
            if not has_progressed:
                return min(delays, default=None)

    def list_handles(self) -> list[JobHandle[Any]]:
        """Return a handle for each job that has run and still exists, in the order of their first attempts."""
        jobs = dict.fromkeys(self._attempted_jobs)
        return [JobHandle(record) for store, job_id in jobs for record in store.jobs.get([job_id])]

    def _poll_store(self, store: Store, queues: Sequence[str], delays: list[float]) -> bool:
        """Run one job of each ready queue, and return whether to poll again. Append the seconds to wait to `delays`."""
        poll = store.claims.poll_queues(queues)
        has_progressed = poll.has_pending_callbacks and bool(release_pending_callbacks(store))
        if poll.next_due_delay is not None:
            if poll.next_due_delay <= 0:
                has_progressed |= bool(store.claims.promote_due_jobs(queues))
            else:
                delays.append(poll.next_due_delay)
        for queue in poll.ready_queues:
            claim_result = self._run_next_job(store, queue)
            has_progressed |= bool(claim_result.rows) or claim_result.has_more
            if claim_result.retry_delay is not None:
                delays.append(claim_result.retry_delay)
        return has_progressed

    def _run_next_job(self, store: Store, queue: str) -> ClaimResult:
        """Claim and run one job, or one chunk of jobs, and store the results."""
        if len(self._attempted_jobs) >= self._max_jobs:
            raise RuntimeError(
                f"drain() has run max_jobs={self._max_jobs} jobs and more are due. "
                "A task probably keeps enqueuing or snoozing itself; if not, raise max_jobs."
            )
        results: list[AttemptResult] = []
        claim_result, attempts = self._claim_attempts(store, queue, 1, results)
        chunk_size = attempts[0].execution_config.chunk_size if attempts else 0
        if chunk_size > 1:
            _, more_attempts = self._claim_attempts(store, queue, min(chunk_size - 1, BATCH_SIZE), results)
            attempts += more_attempts
        self._attempted_jobs += [(store, attempt.claimed_row[ID_INDEX]) for attempt in attempts]
        accumulator = ChunkAccumulator()
        for attempt in accumulator.add_attempts(attempts) + accumulator.pop_due_chunks(ignore_deadlines=True):
            results.append(run_attempt(attempt))
        for result in results:
            if isinstance(result, StateTransition):
                store.claims.apply_transitions([result])
            elif result:
                store.claims.complete_jobs([result])
        return claim_result

    def _claim_attempts(
        self, store: Store, queue: str, limit: int, results: list[AttemptResult]
    ) -> tuple[ClaimResult, list[Attempt]]:
        """Claim up to `limit` jobs. The results that their claim reports are appended to `results`."""
        request = create_claim_request(queue, limit, self._worker_id, self._rules, limit)
        claim_result = store.claims.claim_jobs(request)
        claim = Claim(store, request, claim_result.now, self.worker_context, results.append)
        return claim_result, create_attempts(claim_result.rows, claim)

    def _write_stream(self, buffer: StreamBuffer) -> None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            while buffer.write_pending_data() == 0:
                pass
        else:
            # Only the test's thread has the connection with the test's transaction.
            self._stream_writes.append(asyncio.ensure_future(sync_to_async(self._write_stream)(buffer)))
