"""The memory store's LeaseOperations."""

from collections.abc import Sequence

from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.domain.workers import HeartbeatResult, WorkerInfo
from django_eddyq.stores.interfaces import LeaseOperations
from django_eddyq.stores.memory.state import MemoryComponent, WorkerLease, atomic


class MemoryLeases(MemoryComponent, LeaseOperations):
    @atomic
    def renew_leases(self, workers: Sequence[WorkerInfo]) -> HeartbeatResult:
        now = self.state.get_time()
        unknown_worker_ids = [worker.id for worker in workers if worker.id not in self.state.leases]
        for worker in workers:
            self.state.leases[worker.id] = WorkerLease(worker, now)
        return HeartbeatResult(now, unknown_worker_ids)

    @atomic
    def list_workers(self) -> list[tuple[WorkerInfo, float]]:
        now = self.state.get_time()
        leases = sorted(self.state.leases.values(), key=lambda lease: lease.worker.id)
        return [(worker, (now - renewed_at) / MICROS_PER_SECOND) for worker, renewed_at in leases]

    @atomic
    def delete_lease(self, worker_id: str) -> None:
        self.state.leases.pop(worker_id, None)

    @atomic
    def delete_expired_leases(self, renewed_before: int, min_age: int = 0) -> None:
        now = self.state.get_time()
        for worker, renewed_at in list(self.state.leases.values()):
            if renewed_at < renewed_before and now - renewed_at >= min_age:
                del self.state.leases[worker.id]

    @atomic
    def acquire_leadership(self, holder: str, duration: float) -> bool:
        now = self.state.get_time()
        if self.state.leader != holder and self.state.leadership_expires_at > now:
            return False
        self.state.leader = holder
        self.state.leadership_expires_at = now + int(duration * MICROS_PER_SECOND)
        return True
