"""The leases of workers and of the maintenance leader in Redis. The Lua is in leases.lua."""

from collections.abc import Sequence
from itertools import chain

from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.domain.workers import HeartbeatResult, WorkerInfo
from django_eddyq.stores.interfaces import LeaseOperations
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.replies import decode_strings, get_age_seconds


class RedisLeases(LeaseOperations):
    def __init__(self, call: OperationCaller) -> None:
        self._call = call

    def renew_leases(self, workers: Sequence[WorkerInfo]) -> HeartbeatResult:
        args = chain.from_iterable((worker.id, worker.to_json()) for worker in workers)
        now, *unknown_worker_ids = self._call("renew_leases", *args, resend=False)
        return HeartbeatResult(int(now), decode_strings(unknown_worker_ids))

    def list_workers(self) -> list[tuple[WorkerInfo, float]]:
        now, *leases = self._call("list_workers")
        workers = [(WorkerInfo.from_json(info), get_age_seconds(now, renewed_at)) for info, renewed_at in leases]
        return sorted(workers, key=lambda worker_and_age: worker_and_age[0].id)

    def delete_lease(self, worker_id: str) -> None:
        self._call("delete_lease", worker_id)

    def delete_expired_leases(self, renewed_before: int, min_age: int = 0) -> None:
        self._call("delete_expired_leases", renewed_before, min_age)

    def acquire_leadership(self, holder: str, duration: float) -> bool:
        return bool(self._call("acquire_leadership", holder, int(duration * MICROS_PER_SECOND)))
