"""The work that a transaction leaves to workers: deferred transitions, batch count deltas and dependencies."""

from django_eddyq.models import DeferredOutcome
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.database.batch_counts import BatchCounter
from django_eddyq.stores.database.dependencies import DependencyResolver
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.transition_format import load_transition
from django_eddyq.stores.database.transitions import TransitionWriter
from django_eddyq.stores.notifications import Notifier, StoreEvent

TRANSITION_PAGE_SIZE = 50  # Small, because each may carry a large result.


class DeferredWork:
    def __init__(
        self,
        db: Dialect,
        locker: RowLocker,
        notifier: Notifier,
        transition_writer: TransitionWriter,
        batch_counter: BatchCounter,
        dependency_resolver: DependencyResolver,
    ) -> None:
        self._db = db
        self._locker = locker
        self._notifier = notifier
        self._transition_writer = transition_writer
        self._batch_counter = batch_counter
        self._dependency_resolver = dependency_resolver

    def process_page(self) -> int:
        """Do a bounded amount of each kind of work, and return how many rows were handled."""
        ((has_work,),) = self._db.run_query("has_deferred_work", {})
        if not has_work:
            return 0
        return (
            self._apply_deferred_transitions()
            + self._batch_counter.apply_count_deltas()
            + self._dependency_resolver.resolve_dependencies()
        )

    def _apply_deferred_transitions(self) -> int:
        """Apply one page of the transitions whose job rows are no longer locked. Return how many were deleted."""
        deferred = self._db.get_queryset(DeferredOutcome).order_by("pk")
        for part in split_into_batches(list(deferred.values_list("pk", "job"))):
            with self._db.begin_indexed_transaction():
                _, busy_jobs = self._locker.lock_available_jobs([str(job) for _, job in part])
            available_keys = [key for key, job in part if str(job) not in busy_jobs]
            for keys in split_into_batches(available_keys, TRANSITION_PAGE_SIZE):
                data_by_key = dict(deferred.filter(pk__in=keys).values_list("pk", "data"))
                if row_count := self._apply_and_delete(data_by_key):
                    return row_count
        return 0

    def _apply_and_delete(self, data_by_key: dict[int, str]) -> int:
        transitions = {key: load_transition(data) for key, data in data_by_key.items()}
        if not transitions:
            return 0
        # The first transition for a job id and claim token wins, as it does at the fence.
        first_by_claim = {transition[:2]: transition for transition in reversed(transitions.values())}
        result = self._transition_writer.write_with_bisection(list(first_by_claim.values()))
        unwritten_ids = {unwritten.transition[0] for unwritten in result.unwritten}
        applied = {key: transition[0] for key, transition in transitions.items() if transition[0] not in unwritten_ids}
        if applied:
            self._notifier.notify_waiters(list(applied.values()))
            self._notifier.notify_workers([StoreEvent.CAPACITY_FREED])
        # After a crash before this statement, the fence rejects the second application.
        self._db.delete_rows(DeferredOutcome, applied)
        return len(applied)
