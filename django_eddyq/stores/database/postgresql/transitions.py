"""Stores transitions on PostgreSQL.

They are first written directly, in one round trip that waits 50 ms for other workers' locks. If that times out, they
are written with SKIP LOCKED as on other databases, which takes several statements, for the next SKIP_LOCKED_SECONDS.
"""

import json
import time
from collections.abc import Sequence

from psycopg.errors import LockNotAvailable

from django_eddyq.compat.django_backends import is_in_nested_atomic_block
from django_eddyq.domain.claims import JobSuccess, StateTransition
from django_eddyq.domain.jobs import State
from django_eddyq.stores.database.postgresql.dialect import (
    PLANNER_SETTINGS,
    SET_IDLE_TIMEOUT,
    SNAPSHOT_ISOLATION_LEVELS,
    TEXT_SEPARATOR,
    PostgreSQLDialect,
    format_array,
)
from django_eddyq.stores.database.transition_format import build_transition_dict
from django_eddyq.stores.database.transitions import TransitionWriter
from django_eddyq.stores.notifications import StoreEvent

DIRECT_WRITE_SETTINGS = PLANNER_SETTINGS.removesuffix(";") + ", set_config('lock_timeout', '50ms', true);"
SKIP_LOCKED_SECONDS = 2.0
MAX_PREPARED_SUCCESSES = 16  # Up to this many jobs, planning a completion takes longer than running it.


class PostgreSQLTransitionWriter(TransitionWriter):
    _db: PostgreSQLDialect

    _had_linked_jobs = False  # Whether the last completion included a batch member or a watched job.
    _skip_locked_until = 0.0  # On the monotonic clock.

    def complete_jobs(self, successes: Sequence[JobSuccess]) -> int:
        completed_count = 0
        if self._can_write_directly():
            params = _build_success_params(successes)
            try:
                if not self._had_linked_jobs:
                    # The cheapest statement, which skips batch members and `watched` jobs, which have dependents.
                    sql = self._db.render_statement("complete_jobs") + " AND job.batch IS NULL AND NOT job.watched"
                    prepare = len(successes) <= MAX_PREPARED_SUCCESSES
                    cursor = self._db.execute(sql, params, settings=DIRECT_WRITE_SETTINGS, prepare=prepare)
                    completed_count = cursor.rowcount
                    if completed_count == len(successes):
                        return completed_count
                row_count, self._had_linked_jobs = self._update_with_batch_counts("complete_jobs", params)
                return completed_count + row_count
            except Exception as error:
                if not self._should_fall_back(error):
                    raise
        return completed_count + self._write_or_defer(successes)

    def _store_transitions(self, transitions: Sequence[StateTransition]) -> int:
        if self._can_write_directly():
            try:
                row_count, _ = self._update_with_batch_counts(
                    "apply_transitions", _build_transition_params(transitions)
                )
            except Exception as error:
                if not self._should_fall_back(error):
                    raise
            else:
                self._notify_requeued(transitions)
                return row_count
        return self._write_or_defer(transitions)

    def complete_in_task_transaction(self, success: JobSuccess) -> bool:
        sql = self._db.render_statement("complete_jobs")
        sql += " RETURNING job.batch, job.watched, current_setting('transaction_isolation')"
        # Only the commit follows, unless the caller has an outer transaction.
        if not is_in_nested_atomic_block(self._db.connection):
            sql += f"; {SET_IDLE_TIMEOUT}"
        row = self._db.execute(sql, _build_success_params([success])).fetchone()
        if not row:
            return False
        batch_id, is_watched, isolation_level = row
        self._count_atomic_success(batch_id, uses_snapshot=isolation_level in SNAPSHOT_ISOLATION_LEVELS)
        if is_watched:
            self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED])
        return True

    def _can_write_directly(self) -> bool:
        return bool(self._db.connection.get_autocommit()) and time.monotonic() >= self._skip_locked_until

    def _should_fall_back(self, error: Exception) -> bool:
        """Return whether `_write_or_defer` can handle the `error` of a direct write. A lock timeout suspends those."""
        if isinstance(error.__cause__, LockNotAvailable):
            self._skip_locked_until = time.monotonic() + SKIP_LOCKED_SECONDS
            return True
        return self._db.is_rejection(error)

    def _update_with_batch_counts(self, update_name: str, params: dict[str, str]) -> tuple[int, bool]:
        """Run the SQL file `update_name` and update the batches. Return the job count, and whether any was linked."""
        sql = self._db.render_statement("update_with_batch_counts", update=self._db.render_statement(update_name))
        cursor = self._db.execute(sql, params, settings=DIRECT_WRITE_SETTINGS)
        cursor.nextset()
        row_count, has_linked_jobs, has_new_work = cursor.fetchone()
        if has_new_work:
            self._notifier.notify_workers([StoreEvent.JOB_SCHEDULED])
        return row_count, has_linked_jobs

    def _update_succeeded_rows(self, successes: Sequence[JobSuccess]) -> int:
        sql = self._db.render_statement("complete_jobs")
        return int(self._db.execute(sql, _build_success_params(successes)).rowcount)

    def _update_transitioned_rows(self, transitions: Sequence[StateTransition]) -> int:
        sql = self._db.render_statement("apply_transitions")
        row_count = int(self._db.execute(sql, _build_transition_params(transitions)).rowcount)
        self._notify_requeued(transitions)
        return row_count

    def _notify_requeued(self, transitions: Sequence[StateTransition]) -> None:
        self._notifier.notify_workers(
            {transition.queue for transition in transitions if transition.state == State.READY}
            | {StoreEvent.JOB_SCHEDULED for transition in transitions if transition.state == State.SCHEDULED}
        )


def _build_success_params(successes: Sequence[JobSuccess]) -> dict[str, str]:
    ids, claim_tokens, start_times, finish_times, results = zip(*successes, strict=True)
    return {
        "ids": format_array(ids),
        "claims": format_array(claim_tokens),
        "started": format_array(start_times),
        "finished": format_array(finish_times),
        "results": TEXT_SEPARATOR.join(results),
    }


def _build_transition_params(transitions: Sequence[StateTransition]) -> dict[str, str]:
    # Without the names, which the statement does not use: a SQL_ASCII database rejects any non-ASCII escape in JSON.
    rows = [{**build_transition_dict(transition), "queue": "", "hold": ""} for transition in transitions]
    return {"transitions": json.dumps(rows), "ids": format_array(transition.id for transition in transitions)}
