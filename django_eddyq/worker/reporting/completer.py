"""Writes attempts' results to the store in batches (group commit), and retries them through an outage."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from time import monotonic
from typing import Final

from django_eddyq.domain.claims import JobSuccess, StateTransition
from django_eddyq.stores.batching import BATCH_SIZE, MAX_BATCH_BYTES
from django_eddyq.stores.interfaces import Store, on_outcome_simplified
from django_eddyq.stores.notifications import StoreEvent
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.diagnostics.problems import RecentProblems
from django_eddyq.worker.base.store_loop import OutageCallback, StoreLoop
from django_eddyq.worker.reporting.metrics import StoreMetricsCollector

MAX_BACKLOG = 3 * BATCH_SIZE  # With this many queued messages, the store is the bottleneck and claiming pauses.
METRICS_INTERVAL_SECONDS = 3.0

# Indexes in a JobSuccess.
_JOB_ID_INDEX: Final = 0
_ENCODED_RESULT_INDEX: Final = 4


@dataclass(slots=True)
class CappedResult:
    """The result of a job under a concurrency cap. Once it is stored, the fetchers of all workers are notified."""

    result: JobSuccess | StateTransition | None


class FlushRequest(Event):
    """Set once all earlier messages are stored."""


type CompleterMessage = JobSuccess | StateTransition | CappedResult | FlushRequest | None
"""A JobSuccess is a plain tuple, for speed. None is the result of an attempt that has nothing to store."""


class Completer(StoreLoop):
    """The thread that stores one worker's results in one store. Any thread may submit results."""

    def __init__(
        self,
        store: Store,
        report_outage: OutageCallback,
        metrics: StoreMetricsCollector,
        on_backlog_reduced: Callable[[], None],
        on_capacity_freed: Callable[[], None],
        problems: RecentProblems,
    ) -> None:
        """`on_backlog_reduced` is called when claiming may resume, and `on_capacity_freed` after a CappedResult."""
        super().__init__("completer", store, report_outage)
        self._metrics = metrics
        self._on_backlog_reduced = on_backlog_reduced
        self._on_capacity_freed = on_capacity_freed
        self._problems = problems
        self._messages: SimpleQueue[CompleterMessage] = SimpleQueue()
        self.submit_result = self._messages.put  # Not a method, which would add a call for every job.
        # The current batch. Each part is cleared once the store has accepted it, so a retry sends only the rest.
        self._successes: list[JobSuccess] = []
        self._transitions: list[StateTransition] = []
        self._job_ids_to_notify: list[str] = []
        self._has_capped_result = False
        self._flush_requests: list[FlushRequest] = []
        self._metrics_due_at: float | None = None  # A `monotonic()` time. None if no message came since the last write.

    def run(self) -> None:
        on_outcome_simplified.set(partial(self._problems.add, "outcome_simplified"))
        super().run()

    def submit_capped_result(self, result: JobSuccess | StateTransition | None) -> None:
        """Like `submit_result`, for a job under a concurrency cap."""
        self._messages.put(CappedResult(result))

    @property
    def is_backlogged(self) -> bool:
        """Whether the fetcher must stop claiming, because the store is failing or slower than the jobs."""
        return self.failure_count > 0 or self._messages.qsize() >= MAX_BACKLOG

    def flush(self) -> Event:
        """Return an event that is set once every result submitted so far is stored."""
        request = FlushRequest()
        self._messages.put(request)
        return request

    def request_stop(self) -> None:
        super().request_stop()
        self.flush()  # Wakes the thread.

    def run_iteration(self) -> None:
        was_backlogged = self.is_backlogged
        # After a failure nothing is claimed until an iteration succeeds, so that iteration must not wait for results.
        if not (self._successes or self._transitions or self.failure_count):
            with suppress(Empty):
                self._collect_batch()
        self._store_results()
        self._send_notifications()
        if self._metrics_due_at and (self._flush_requests or monotonic() >= self._metrics_due_at):
            self._store_metrics()
        self.record_success()
        while self._flush_requests:
            self._flush_requests.pop().set()
        if was_backlogged or self._messages.qsize() >= MAX_BACKLOG // 2:
            self._on_backlog_reduced()

    def _collect_batch(self) -> None:
        """Wait for a message, then take those already queued, up to BATCH_SIZE messages or about MAX_BATCH_BYTES.

        Raises Empty if the metrics become due first.
        """
        dequeue, add_success = self._messages.get, self._successes.append
        timeout = None if self._metrics_due_at is None else max(0, self._metrics_due_at - monotonic())
        message = dequeue(timeout=timeout)
        self._metrics_due_at = self._metrics_due_at or monotonic() + METRICS_INTERVAL_SECONDS
        batch_bytes = 0
        queued_count = min(self._messages.qsize(), BATCH_SIZE - 1)
        for remaining_count in range(queued_count, -1, -1):
            if type(message) is CappedResult:
                self._has_capped_result = True
                message = message.result
            if type(message) is tuple:  # A JobSuccess. isinstance() would also match a StateTransition.
                success: JobSuccess = message  # type: ignore[assignment]
                add_success(success)
                batch_bytes += len(success[_ENCODED_RESULT_INDEX])
            elif isinstance(message, StateTransition):
                self._transitions.append(message)
                batch_bytes += len(message.history or "")
            elif isinstance(message, FlushRequest):
                self._flush_requests.append(message)
            if not remaining_count or batch_bytes > MAX_BATCH_BYTES:
                return
            message = dequeue()

    def _store_results(self) -> None:
        if self._successes:
            with self.store.translate_store_errors():
                stored_count = self.store.claims.complete_jobs(self._successes)
            rejected_count = len(self._successes) - stored_count
            self._job_ids_to_notify += [success[_JOB_ID_INDEX] for success in self._successes]
            self._successes = []
            self._metrics.aggregate_samples()
            # On a retry they may be rejected only because the failed call had already stored them.
            if rejected_count and not self.failure_count:
                logger.warning(
                    "The store %r refused %d late result(s): this worker no longer had the claims of those jobs.",
                    self.store.name,
                    rejected_count,
                )
        if self._transitions:
            # Unlike a success, a transition with a stale claim token is dropped without a warning.
            with self.store.translate_store_errors():
                self.store.claims.apply_transitions(self._transitions)
            self._job_ids_to_notify += [transition.id for transition in self._transitions]
            self._transitions = []

    def _send_notifications(self) -> None:
        if self._job_ids_to_notify:
            with self.store.translate_store_errors():
                self.store.notifier.notify_waiters(self._job_ids_to_notify)
            self._job_ids_to_notify = []
        if self._has_capped_result:
            self._on_capacity_freed()
            with self.store.translate_store_errors():
                self.store.notifier.notify_workers([StoreEvent.CAPACITY_FREED])
            self._has_capped_result = False

    def _store_metrics(self) -> None:
        self._metrics_due_at = None
        # At most once: sending the counts again after a lost reply would count them twice.
        if counts_by_queue := self._metrics.pop_attempt_counts():
            with self.store.translate_store_errors():
                self.store.stats.record_attempt_counts(counts_by_queue)
