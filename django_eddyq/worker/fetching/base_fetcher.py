"""What `Fetcher` and `IsolatedFetcher` have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic_ns

from django_eddyq.conf import get_config
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import is_configured_store
from django_eddyq.stores.wakeup_socket import WakeupSocket
from django_eddyq.worker.base.slot_table import EPOCH_INDEX, SlotTable
from django_eddyq.worker.base.store_loop import OutageCallback, StoreLoop
from django_eddyq.worker.execution.worker_context import WorkerContext
from django_eddyq.worker.fetching.dispatcher import JobDispatcher
from django_eddyq.worker.fetching.rule_cache import RuleCache
from django_eddyq.worker.reporting.completer import Completer


@dataclass(frozen=True, kw_only=True)
class WorkerComponents:
    """The parts of a Worker that all of its fetchers use."""

    info: WorkerInfo
    slot_table: SlotTable
    context: WorkerContext
    dispatcher: JobDispatcher
    rule_cache: RuleCache
    report_outage: OutageCallback
    request_callback_release: Callable[[Store], None]  # Takes a store that has pending batch callbacks.


class BaseFetcher(StoreLoop):
    """A thread that gets jobs from one store. Its `completer`, another thread, stores their outcomes."""

    def __init__(self, worker: WorkerComponents, store: Store, queues: list[str]) -> None:
        super().__init__("fetcher", store, worker.report_outage)
        self.wakeup_socket = WakeupSocket()
        self.completer = Completer(
            store,
            worker.report_outage,
            worker.context.metrics_by_store[store],
            self.wakeup_socket.notify,
            self._handle_capped_job_end,
            worker.context.problems,
        )
        # False for a store that can hold jobs of `queues` only from before their STORE setting changed.
        self.is_primary_store = is_configured_store(store, queues)
        self.is_registered = False  # Whether the worker has obtained a lease in this store.
        self.needs_capacity = False  # Whether jobs are ready but unclaimed, so that a free slot must wake this thread.
        self._worker = worker

    def request_stop(self) -> None:
        super().request_stop()
        self.wakeup_socket.notify()

    def run_cleanup(self) -> None:
        self.reset_state()
        self.wakeup_socket.close()
        # Withdraw any outage report: the process may outlive this thread, which can no longer report a recovery.
        self.record_success()

    def _handle_capped_job_end(self) -> None:
        """Called on the completer's thread, once it has stored the outcome of a job under a concurrency cap."""
        self.wakeup_socket.notify()

    def _get_start_conditions(self) -> tuple[int, int]:
        """Return the `epoch` and the `start_deadline_ns` of a new Claim, which keep a revoked job from starting.

        Call it before the request to the store, since the process may be suspended while the reply is in transit.
        """
        start_deadline_ns = monotonic_ns() + int(get_config().lease / 2 * 1e9)
        return self._worker.slot_table.words[EPOCH_INDEX], start_deadline_ns
