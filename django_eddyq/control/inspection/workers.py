"""Reads the worker processes from their leases. A worker is lost once its last heartbeat is over LEASE seconds old."""

from dataclasses import dataclass, field

from django_eddyq.conf import get_config
from django_eddyq.control.outages import query_all_stores
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.interfaces import Store


@dataclass(frozen=True)
class WorkerStatus(WorkerInfo):
    silence: float = 0  # Seconds since its last heartbeat.
    jobs: list[str] = field(default_factory=list)  # The ids of its running jobs.

    @property
    def is_lost(self) -> bool:
        return self.silence > get_config().lease


def workers() -> list[WorkerStatus]:
    """Return the worker processes that have a lease in any store, including lost ones."""
    workers_by_id = _read_workers_by_id()
    for running_jobs in query_all_stores(lambda store: store.claims.list_running_jobs()).values():
        for job in running_jobs:
            if job.worker in workers_by_id:
                workers_by_id[job.worker].jobs.append(job.id)
    return list(workers_by_id.values())


def list_live_workers() -> list[WorkerStatus]:
    """Return the workers that have an unexpired lease in any store, without their `jobs`."""
    return [worker for worker in _read_workers_by_id().values() if not worker.is_lost]


def list_live_store_workers(store: Store) -> list[WorkerInfo]:
    """Return the workers that have an unexpired lease in `store`."""
    return [info for info, heartbeat_age in store.leases.list_workers() if heartbeat_age <= get_config().lease]


def filter_jobs_of_lost_workers(jobs: list[JobRecord], store: Store) -> list[JobRecord]:
    """Return the running `jobs` whose worker has no unexpired lease in `store`."""
    live_ids = {worker.id for worker in list_live_store_workers(store)}
    return [job for job in jobs if job.state == State.RUNNING and job.worker not in live_ids]


def _read_workers_by_id() -> dict[str, WorkerStatus]:
    """Return each worker, sorted by id, with its latest heartbeat in any store."""
    statuses = [
        WorkerStatus(**vars(info), silence=heartbeat_age)
        for leases in query_all_stores(lambda store: store.leases.list_workers()).values()
        for info, heartbeat_age in leases
    ]
    statuses.sort(key=lambda status: (status.id, -status.silence))
    return {status.id: status for status in statuses}
