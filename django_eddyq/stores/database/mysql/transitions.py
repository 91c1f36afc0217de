"""Stores transitions on MySQL and MariaDB, within `max_allowed_packet` and without waiting for index locks."""

from collections.abc import Sequence

from django.db import OperationalError

from django_eddyq.domain.claims import JobSuccess, StateTransition
from django_eddyq.stores.database.mysql.dialect import MySQLDialect, is_lock_error
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.database.transition_format import Transition
from django_eddyq.stores.database.transitions import TransitionWriter, WriteResult, select_unwritten


class MySQLTransitionWriter(TransitionWriter):
    _db: MySQLDialect

    def _update_succeeded_rows(self, successes: Sequence[JobSuccess]) -> int:
        self._db.check_packet_size([success[4] for success in successes])
        rows = ["SELECT %s AS id, %s AS claim, %s AS started, %s AS finished, %s AS result"]
        rows += ["SELECT %s, %s, %s, %s, %s"] * (len(successes) - 1)
        sql = load_sql("complete_jobs", self._db.sql_package).format(rows=" UNION ALL ".join(rows))
        values = [value for job_id, *rest in successes for value in (int(job_id), *rest)]
        with self._db.connection.cursor() as cursor:
            cursor.execute(sql, values)
            return int(cursor.rowcount)

    def _update_transitioned_rows(self, transitions: Sequence[StateTransition]) -> int:
        # Each statement carries one history.
        longest_history = max((transition.history or "" for transition in transitions), key=len)
        self._db.check_packet_size([longest_history])
        return super()._update_transitioned_rows(transitions)

    def _write_available(self, transitions: Sequence[Transition]) -> WriteResult:
        try:
            return super()._write_available(transitions)
        except OperationalError as error:
            if not is_lock_error(error):
                raise
        # Releasing a unique key failed on a gap lock. Write the jobs without keys, and defer the others.
        ids = [transition[0] for transition in transitions]
        keyed_jobs = self._db.job_rows.filter(pk__in=ids, unique_key__isnull=False)
        keyed_tokens = {str(pk): token for pk, token in keyed_jobs.values_list("pk", "claim")}
        unkeyed = [transition for transition in transitions if transition[0] not in keyed_tokens]
        row_count, unwritten = super()._write_available(unkeyed)
        return WriteResult(row_count, unwritten + select_unwritten(transitions, keyed_tokens))
