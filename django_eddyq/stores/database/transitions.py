"""Stores the success or other transition that ends each attempt, so that no job delays another.

A transition whose job row another transaction has locked goes to the DeferredOutcome table, from which any worker
applies it later. One that the database rejects is isolated by bisection, and stored in a simpler form.
"""

import logging
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import NamedTuple

from django.db import transaction

from django_eddyq.domain.claims import JobSuccess, StateTransition
from django_eddyq.domain.errors import InvalidValue
from django_eddyq.domain.history_fallbacks import describe_rejection, simplify_history
from django_eddyq.domain.transitions import build_failure
from django_eddyq.models import DeferredOutcome
from django_eddyq.stores.database.batch_counts import BatchCounter
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.database.limiters import hold_groups
from django_eddyq.stores.database.locking import RowLocker
from django_eddyq.stores.database.statements import ExpandedLists, render_sql
from django_eddyq.stores.database.transition_format import Transition, build_transition_dict, dump_transition
from django_eddyq.stores.interfaces import JobOperations, on_outcome_simplified
from django_eddyq.stores.notifications import Notifier, StoreEvent

logger = logging.getLogger("django_eddyq")


class UnwrittenTransition(NamedTuple):
    transition: Transition
    error: str = ""  # Why the database rejected it. Empty if its job's row was locked.


class WriteResult(NamedTuple):
    row_count: int
    unwritten: list[UnwrittenTransition]


class TransitionWriter(ABC):
    """Implements `complete_jobs` and `apply_transitions` of ClaimOperations. Each database subclasses it."""

    def __init__(
        self, db: Dialect, locker: RowLocker, notifier: Notifier, batch_counter: BatchCounter, jobs: JobOperations
    ) -> None:
        self._db = db
        self._locker = locker
        self._notifier = notifier
        self._batch_counter = batch_counter
        self._jobs = jobs

    def complete_jobs(self, successes: Sequence[JobSuccess]) -> int:
        return self._write_or_defer(successes)

    def apply_transitions(self, transitions: Sequence[StateTransition]) -> int:
        # The holds come first. Otherwise the freed capacity would let the group's next job start.
        if with_hold := [transition for transition in transitions if transition.hold]:
            with_hold.sort(key=attrgetter("delay"))  # So that a group's longest delay wins.
            tokens = self._locker.get_claim_tokens(transition.id for transition in with_hold)
            current = [transition for transition in with_hold if tokens.get(transition.id) == transition.claim]
            hold_groups(self._db, {transition.hold: transition.delay for transition in current})
        return self._store_transitions(transitions)

    def _store_transitions(self, transitions: Sequence[StateTransition]) -> int:
        return self._write_or_defer(transitions)

    def complete_in_task_transaction(self, success: JobSuccess) -> bool:
        """Complete a job as the last step of its task's transaction. Return False if its claim token is stale."""
        if not self._update_succeeded_rows([success]):
            return False
        batch_id = self._db.job_rows.values_list("batch", flat=True).get(pk=success[0])
        self._count_atomic_success(batch_id, uses_snapshot=self._db.uses_snapshot_reads())
        return True

    def _count_atomic_success(self, batch_id: str | None, *, uses_snapshot: bool) -> None:
        if not batch_id:
            return
        changes = {batch_id: Counter(succeeded=1)}
        if uses_snapshot:
            # A transaction with an older snapshot cannot update a batch row that other members have updated since.
            self._batch_counter.defer_counts(changes)
        else:
            self._batch_counter.add_counts(changes)

    # The UPDATE statements. They change job rows but not batches, and return how many claim tokens matched.

    @abstractmethod
    def _update_succeeded_rows(self, successes: Sequence[JobSuccess]) -> int: ...

    def _update_transitioned_rows(self, transitions: Sequence[StateTransition]) -> int:
        # Released or rescued jobs come by the thousand with identical transitions, which share one statement.
        keys_by_transition = defaultdict(list)
        for transition in transitions:
            keys_by_transition[transition._replace(id="")].append(int(transition.id))
        row_count = 0
        with self._db.connection.cursor() as cursor:
            now = self._db.get_time()
            for transition, keys in keys_by_transition.items():
                lists = ExpandedLists({**build_transition_dict(transition), "ids": keys, "now": now})
                sql = render_sql("apply_transitions", self._db.sql_package, lists)
                cursor.execute(sql, lists.scalar_params)
                row_count += cursor.rowcount
        return row_count

    # Locked rows

    def _write_or_defer(self, transitions: Sequence[Transition]) -> int:
        """Write `transitions`, and defer those that cannot be written now. Return how many were written or deferred."""
        row_count, unwritten = self.write_with_bisection(transitions)
        for transition, error in unwritten:
            job_id = transition[0]
            if error:
                logger.error("The database rejects the outcome of job %s. It is kept and retried: %s", job_id, error)
            # One statement each: together they could exceed the server's maximum statement size.
            deferred = self._db.get_queryset(DeferredOutcome)
            deferred.create(job=int(job_id), data=dump_transition(transition), error=error)
        if unwritten:
            self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED])
        return row_count + len(unwritten)

    def _write_available(self, transitions: Sequence[Transition]) -> WriteResult:
        """In one transaction, write the `transitions` whose job rows no other transaction has locked."""
        with self._db.begin_indexed_transaction():
            locked, busy_tokens = self._locker.lock_available_jobs([transition[0] for transition in transitions])
            available = [transition for transition in transitions if transition[0] in locked]
            row_count = 0
            with (
                self._batch_counter.count_without_waiting(locked.values()),
                self._locker.limit_key_wait_on_finish(locked.values()),
            ):
                if successes := [item for item in available if not isinstance(item, StateTransition)]:
                    row_count += self._update_succeeded_rows(successes)
                if others := [item for item in available if isinstance(item, StateTransition)]:
                    row_count += self._update_transitioned_rows(others)
            if any(job.watched for job in locked.values()):
                self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED])
        return WriteResult(row_count, select_unwritten(transitions, busy_tokens))

    # Rejected values

    def write_with_bisection(self, transitions: Sequence[Transition]) -> WriteResult:
        """Write the `transitions` of jobs that are not locked. If the database rejects them, write each half."""
        with self._capture_rejection() as errors:
            return self._write_available(transitions)
        if len(transitions) == 1:
            return self._write_simplified(transitions[0], errors[0])
        middle = len(transitions) // 2
        first = self.write_with_bisection(transitions[:middle])
        second = self.write_with_bisection(transitions[middle:])
        return WriteResult(first.row_count + second.row_count, first.unwritten + second.unwritten)

    def _write_simplified(self, rejected: Transition, error: str) -> WriteResult:
        """Write `rejected` with ever simpler histories until the database accepts one. A success becomes a failure."""
        transition = rejected if isinstance(rejected, StateTransition) else self._build_failure(rejected, error)
        if transition and transition.history:
            for history in simplify_history(transition.history):
                with self._capture_rejection():
                    result = self._write_available([transition._replace(history=history)])
                    logger.warning("The outcome of job %s is stored in a simpler form: %s", transition.id, error)
                    if callback := on_outcome_simplified.get():
                        callback(transition.id, error)
                    return result
        return WriteResult(0, [UnwrittenTransition(rejected, error)])

    def _build_failure(self, success: JobSuccess, error: str) -> StateTransition | None:
        """Return the failure that replaces `success`, or None unless its result is the value that was rejected."""
        job_id, claim_token, started_at, finished_at, _ = success
        # A trial write without the result, which is rolled back.
        with self._capture_rejection() as errors, self._db.begin_write_transaction():
            self._write_available([(job_id, claim_token, started_at, finished_at, "null")])
            transaction.set_rollback(True, using=self._db.alias)
        if errors:
            return None
        cause = InvalidValue(f"The task returned, but the database cannot store its result: {error}")
        for job in self._jobs.get([job_id]):
            if job.claim == claim_token:
                return build_failure(job, cause, finished_at, None)
        return None

    @contextmanager
    def _capture_rejection(self) -> Iterator[list[str]]:
        """Suppress an error for which `Dialect.is_rejection` is True, and put its description in the yielded list."""
        errors: list[str] = []
        try:
            yield errors
        except Exception as error:
            if not self._db.is_rejection(error):
                raise
            errors.append(describe_rejection(error))


def select_unwritten(transitions: Sequence[Transition], tokens: dict[str, int | None]) -> list[UnwrittenTransition]:
    """Return the `transitions` of the jobs in `tokens` (current claim tokens by id), except for stale ones."""
    return [UnwrittenTransition(transition) for transition in transitions if tokens.get(transition[0]) == transition[1]]
