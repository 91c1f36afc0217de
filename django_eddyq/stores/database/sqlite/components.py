"""The components of the store on SQLite."""

from collections.abc import Sequence

from django.db import transaction

from django_eddyq.domain.claims import JobSuccess
from django_eddyq.domain.jobs import EnqueueResult, NewJob
from django_eddyq.stores.database.components import ComponentTypes
from django_eddyq.stores.database.inserter import JobInserter, build_insert_values
from django_eddyq.stores.database.sqlite.dialect import SQLiteDialect
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.database.transitions import TransitionWriter


class SQLiteInserter(JobInserter):
    def insert_jobs(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        now = self._db.get_time()
        with transaction.atomic(using=self._db.alias, savepoint=False), self._db.connection.cursor() as cursor:
            self._db.prepare_write_transaction()
            cursor.executemany(load_sql("insert_job"), build_insert_values(jobs, now))
            cursor.execute("SELECT last_insert_rowid()")
            (last_key,) = cursor.fetchone()
        # The write lock was held throughout, so the ids are consecutive.
        return EnqueueResult([str(key) for key in range(last_key - len(jobs) + 1, last_key + 1)], now)


class SQLiteTransitionWriter(TransitionWriter):
    def _update_succeeded_rows(self, successes: Sequence[JobSuccess]) -> int:
        rows = [
            (started_at, finished_at, finished_at, result, int(job_id), claim_token)
            for job_id, claim_token, started_at, finished_at, result in successes
        ]
        with self._db.connection.cursor() as cursor:
            cursor.executemany(load_sql("complete_jobs", self._db.sql_package), rows)
            return int(cursor.rowcount)


COMPONENT_TYPES = ComponentTypes(
    dialect=SQLiteDialect, inserter=SQLiteInserter, transition_writer=SQLiteTransitionWriter
)
