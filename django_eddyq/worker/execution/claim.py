"""What the jobs that one `claim_jobs` call returned have in common."""

from collections.abc import Callable
from time import monotonic_ns
from typing import Any

from django_eddyq.domain.claims import CLAIMED_FIELDS, ClaimedRow, ClaimRequest
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.stores.interfaces import Store
from django_eddyq.tasks import signals
from django_eddyq.worker.execution.worker_context import WorkerContext


class Claim:
    def __init__(
        self,
        store: Store,
        request: ClaimRequest,
        now: int,
        worker_context: WorkerContext,
        submit_result: Callable[[Any], None],
    ) -> None:
        """`now` is the store's time at the claim, in microseconds since 1970.

        `submit_result` is called once for each job, with its AttemptResult. In a worker it is a Completer's method.
        """
        self.store = store
        self.request = request
        self.token = request.token  # The fencing token: the store ignores a result unless the job still has it.
        self.worker_context = worker_context
        self.submit_result = submit_result
        self.queue_metrics = worker_context.metrics_by_store[store][request.queue]
        # Added to monotonic microseconds, this gives the store's time, independently of this host's wall clock.
        self.clock_offset = now - monotonic_ns() // 1000
        self.has_signal_receivers = signals.task_started.should_send() or signals.task_finished.should_send()
        # The fetcher sets these two. A runner releases a job instead of starting it if the slot table's epoch has
        # changed (the supervisor has revoked unstarted jobs) or the deadline has passed (the lease may have expired).
        self.epoch = 0
        self.start_deadline_ns = 0

    def get_store_time(self) -> int:
        """Return the store's time in microseconds since 1970, without a query."""
        return monotonic_ns() // 1000 + self.clock_offset

    def create_job_record(self, row: ClaimedRow, started_at: int | None = None) -> JobRecord:
        """Return the record of the running job in `row`. `started_at` is on the store's clock."""
        request = self.request
        return JobRecord(
            *row[: len(CLAIMED_FIELDS)], request.queue, State.RUNNING, request.worker, request.token, started_at
        )  # type: ignore[call-arg]
