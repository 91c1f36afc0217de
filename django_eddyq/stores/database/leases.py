"""The workers' leases (Worker rows), and the maintenance leader's lease (a Leader row)."""

from collections.abc import Sequence

from django.db.models import Q

from django_eddyq.compat.django_db import delete_without_signals
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.domain.workers import HeartbeatResult, WorkerInfo
from django_eddyq.models import Leader, Worker
from django_eddyq.stores.database.dialect import Dialect
from django_eddyq.stores.interfaces import LeaseOperations

MAINTENANCE_ROLE = "upkeep"  # A stored name, also in PostgreSQL's acquire_leadership.sql.


class DatabaseLeases(LeaseOperations):
    def __init__(self, db: Dialect) -> None:
        self._db = db

    def renew_leases(self, workers: Sequence[WorkerInfo]) -> HeartbeatResult:
        rows = self._db.get_queryset(Worker)
        with self._db.begin_write_transaction():
            now = self._db.get_time()
            leases = [Worker(id=worker.id, seen_at=now, info=worker.to_json()) for worker in workers]
            if rows.bulk_update(leases, ["seen_at", "info"]) == len(leases):
                return HeartbeatResult(now, [])
            existing_ids = set(rows.filter(pk__in=[lease.pk for lease in leases]).values_list("pk", flat=True))
            new_leases = [lease for lease in leases if lease.pk not in existing_ids]
            rows.bulk_create(new_leases, ignore_conflicts=True)
        return HeartbeatResult(now, [lease.pk for lease in new_leases])

    def list_workers(self) -> list[tuple[WorkerInfo, float]]:
        now = self._db.get_time()
        return [
            (WorkerInfo.from_json(info), max(0, now - seen_at) / MICROS_PER_SECOND)
            for info, seen_at in self._db.get_queryset(Worker).order_by("pk").values_list("info", "seen_at")
        ]

    def delete_lease(self, worker_id: str) -> None:
        delete_without_signals(self._db.get_queryset(Worker).filter(pk=worker_id))

    def delete_expired_leases(self, renewed_before: int, min_age: int = 0) -> None:
        cutoff = self._db.build_past_time_expression(min_age)
        delete_without_signals(self._db.get_queryset(Worker).filter(seen_at__lt=renewed_before, seen_at__lte=cutoff))

    def acquire_leadership(self, holder: str, duration: float) -> bool:
        now = self._db.get_time()
        leaders = self._db.get_queryset(Leader)
        leaders.bulk_create([Leader(role=MAINTENANCE_ROLE, holder="", until=0)], ignore_conflicts=True)
        available = leaders.filter(Q(holder=holder) | Q(until__lte=now), role=MAINTENANCE_ROLE)
        return bool(available.update(holder=holder, until=now + int(duration * MICROS_PER_SECOND)))
