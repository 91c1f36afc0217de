"""The job, lease, maintenance and statistics operations that have a statement of their own on PostgreSQL."""

from collections.abc import Sequence

from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.values import MICROS_PER_SECOND, sanitize_text
from django_eddyq.domain.workers import HeartbeatResult, WorkerInfo
from django_eddyq.stores.database.jobs import DatabaseJobs
from django_eddyq.stores.database.leases import DatabaseLeases
from django_eddyq.stores.database.maintenance import DatabaseMaintenance
from django_eddyq.stores.database.postgresql.dialect import PostgreSQLDialect, format_array
from django_eddyq.stores.database.records import parse_primary_keys
from django_eddyq.stores.database.stats import DatabaseStats

OLD_TRANSACTION_SECONDS = 300


class PostgreSQLJobs(DatabaseJobs):
    _db: PostgreSQLDialect

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        if not self._db.is_dedicated:
            return super().get(ids)
        params = {"ids": format_array(parse_primary_keys(ids))}
        cursor = self._db.execute(self._db.render_statement("get_jobs"), params, prepare=True)
        return list(map(JobRecord._make, cursor))


class PostgreSQLLeases(DatabaseLeases):
    _db: PostgreSQLDialect

    def renew_leases(self, workers: Sequence[WorkerInfo]) -> HeartbeatResult:
        params = {"ids": [worker.id for worker in workers], "infos": [worker.to_json() for worker in workers]}
        (row,) = self._db.run_query("renew_leases", params, force_indexes=False)
        return HeartbeatResult(*row)

    def acquire_leadership(self, holder: str, duration: float) -> bool:
        params = {"holder": holder, "duration": int(duration * MICROS_PER_SECOND)}
        return bool(self._db.execute(self._db.render_statement("acquire_leadership"), params, settings="").rowcount)


class PostgreSQLMaintenance(DatabaseMaintenance):
    def list_finished_queues(self, state: State) -> list[str]:
        rows = self._db.run_query("list_finished_queues", {"state": state.value}, force_indexes=False)
        return [queue for (queue,) in rows]


class PostgreSQLStats(DatabaseStats):
    def list_server_warnings(self) -> list[str]:
        warnings = super().list_server_warnings()
        old_transactions = self._db.run_query("list_old_transactions", {"min_age_seconds": OLD_TRANSACTION_SECONDS})
        return warnings + [
            f"A transaction has been open for {age:.0f} s (pid {pid}, user {user}, application "
            f"{sanitize_text(application, 100)!r}). Until it ends PostgreSQL cannot vacuum the rows of finished jobs."
            for pid, user, application, age in old_transactions
        ]
