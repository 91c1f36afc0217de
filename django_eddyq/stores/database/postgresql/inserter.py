"""Inserts any number of jobs on PostgreSQL with one statement, and notifies the workers after the commit."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any

from django.db import DatabaseError
from psycopg.errors import InvalidSqlStatementName, SerializationFailure
from psycopg.pq import TransactionStatus

from django_eddyq.domain.jobs import EnqueueResult, JobAttributes, NewJob
from django_eddyq.stores.database.inserter import JobInserter
from django_eddyq.stores.database.postgresql.dialect import SQL_PACKAGE, TEXT_SEPARATOR, PostgreSQLDialect, format_array
from django_eddyq.stores.database.postgresql.notifications import PostgreSQLNotifier
from django_eddyq.stores.database.postgresql.prepared_statements import get_prepared_statements
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.notifications import StoreEvent

# The SQL types of the fields of JobAttributes that are not text.
FIELD_TYPES = {"priority": "bigint", "not_before": "bigint", "delay": "bigint", "keep": "bigint", "debounce": "boolean"}
SKIP_OWNED_KEYS = "ON CONFLICT (unique_key) WHERE unique_key IS NOT NULL DO NOTHING"


class PostgreSQLInserter(JobInserter):
    _db: PostgreSQLDialect
    _notifier: PostgreSQLNotifier

    def insert_jobs(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        attributes, payload = jobs[0]
        if len(jobs) == 1 and attributes == JobAttributes(*attributes[:3], options=attributes.options):
            return self._insert_plain_job(attributes, payload)
        now, ids, _ = self._insert_rows(jobs, has_keys=False)
        return EnqueueResult(ids.split(","), now)

    def begin_keyed_enqueue(self, jobs: Sequence[NewJob]) -> AbstractContextManager[object]:
        return self._db.begin_write_transaction() if len(jobs) > 1 else nullcontext()

    def insert_if_key_is_free(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        try:
            _, ids, keys = self._insert_rows(jobs, has_keys=True)
        except DatabaseError as error:
            # Above READ COMMITTED, a key whose owner committed after the snapshot is an error and not a conflict.
            if self._db.connection.autocommit and isinstance(error.__cause__, SerializationFailure):
                return {}
            raise
        return dict(zip(keys.split(","), ids.split(","), strict=True)) if ids else {}

    def _insert_plain_job(self, attributes: JobAttributes, payload: str) -> EnqueueResult:
        """Insert a job that sets only its queue, task, priority and options."""
        connection = self._db.connection
        sql = self._db.render_statement("insert_plain_job")
        params = {
            "queue": attributes.queue,
            "task": attributes.task,
            "priority": int(attributes.priority),
            "options": attributes.options,
            "payload": payload,
        }
        with connection.cursor() as cursor:
            # The session is the project's, which may discard prepared statements. That error would abort a transaction.
            if connection.autocommit and not connection.features.uses_server_side_binding:
                session = connection.connection
                statements = get_prepared_statements(session)
                with connection.wrap_database_errors:
                    is_idle = session.pgconn.transaction_status == TransactionStatus.IDLE
                    sent_sql = statements.get_sql(session, sql, params) if is_idle else sql
                try:
                    cursor.execute(sent_sql, params)
                except DatabaseError as error:
                    if not isinstance(error.__cause__, InvalidSqlStatementName):
                        raise
                    statements.disable()
                    cursor.execute(sql, params)
            else:
                cursor.execute(sql, params)
            key, now = cursor.fetchone()
        self._notifier.send_after_commit(connection, [attributes.queue])
        return EnqueueResult([str(key)], now)

    def _insert_rows(self, jobs: Sequence[NewJob], *, has_keys: bool) -> tuple[int, str, str]:
        """Insert `jobs`. Return the time, and the comma-separated ids and unique keys of the inserted rows."""
        all_attributes = [job[0] for job in jobs]
        params: dict[str, Any] = all_attributes[0]._asdict()
        params["payloads"] = TEXT_SEPARATOR.join([job[1] for job in jobs])
        varying_fields = []
        if all_attributes.count(all_attributes[0]) == len(all_attributes):
            all_attributes = all_attributes[:1]
        else:
            columns = zip(*all_attributes, strict=True)
            for field, values in zip(JobAttributes._fields, columns, strict=True):
                if values.count(values[0]) < len(values):
                    varying_fields.append(field)
                    params[field] = format_array(values) if field in FIELD_TYPES else TEXT_SEPARATOR.join(values)
        connection = self._db.connection
        with connection.cursor() as cursor:
            cursor.execute(_build_insert_sql(tuple(varying_fields), has_keys, self._db.build_clock_sql()), params)
            now, ids, keys = cursor.fetchone()
        notifications = {
            attributes.queue if attributes.get_initial_state(now) == "ready" else StoreEvent.JOB_SCHEDULED.value
            for attributes in all_attributes
        }
        self._notifier.send_after_commit(connection, notifications)
        return now, ids, keys


@lru_cache(maxsize=256)
def _build_insert_sql(varying_fields: tuple[str, ...], has_keys: bool, clock_sql: str) -> str:
    """Return insert_jobs.sql with an array for each of `varying_fields`, and one value for each other field."""
    values = {field: f"%({field})s::{FIELD_TYPES.get(field, 'text')}" for field in JobAttributes._fields}
    columns = ["unnest(string_to_array(%(payloads)s, chr(31))) AS payload"]
    for field in varying_fields:
        if field in FIELD_TYPES:
            array = f"%({field})s::{FIELD_TYPES[field]}[]"
        else:
            array = f"string_to_array(%({field})s, chr(31))"
        columns.append(f"unnest({array}) AS {field}_each")
        values[field] = f"{field}_each"
    on_conflict = SKIP_OWNED_KEYS if has_keys else ""
    template = load_sql("insert_jobs", SQL_PACKAGE)
    return template.format(now=clock_sql, given=", ".join(columns), on_conflict=on_conflict, **values)
