from dataclasses import replace

from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.registry import get_store_for_queue


def test_every_heartbeat_replaces_the_stored_worker_info(store):
    backend = get_store_for_queue("default")
    first, second, third = (WorkerInfo(f"worker-{number}", "host", number, ("default",), 1, 1) for number in (1, 2, 3))
    backend.leases.renew_leases([first, second])

    renewed = [replace(first, threads=2), replace(second, threads=3)]
    assert list(backend.leases.renew_leases(renewed).unknown_worker_ids) == []
    assert [info for info, _ in backend.leases.list_workers()] == renewed

    assert list(backend.leases.renew_leases([first, second, third]).unknown_worker_ids) == [third.id]
    assert [info for info, _ in backend.leases.list_workers()] == [first, second, third]
