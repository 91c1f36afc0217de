"""The leases of workers and of the maintenance leader."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from django_eddyq import Workers
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.testing.clock import adjustable_clock
from tests.support.jobs import enqueue_noop_jobs, get_default_store
from tests.support.marks import on_postgres_and_redis
from tests.support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("store")


def test_a_heartbeat_renews_leases_and_names_the_workers_that_had_none(monkeypatch):
    store = get_default_store()
    a, b, c = (WorkerInfo(name, "host", 1, ("default",), 1, 1) for name in "abc")
    assert sorted(store.leases.renew_leases([a, b]).unknown_worker_ids) == ["a", "b"]
    monkeypatch.setattr(adjustable_clock, "offset", 600 * MICROS_PER_SECOND)

    heartbeat = store.leases.renew_leases([a, c])
    store.leases.delete_expired_leases(heartbeat.now - 300 * MICROS_PER_SECOND)

    assert list(heartbeat.unknown_worker_ids) == ["c"]
    assert {info for info, _ in store.leases.list_workers()} == {a, c}
    assert store.leases.renew_leases([]).now >= heartbeat.now


def test_the_leader_keeps_its_lease_until_it_stops_renewing(monkeypatch):
    store = get_default_store()
    attempts = [
        (0, "a", True),
        (0, "b", False),
        (400, "a", True),
        (800, "b", False),
        (1100, "b", True),
        (1100, "a", False),
    ]
    for seconds, holder, is_acquired in attempts:
        monkeypatch.setattr(adjustable_clock, "offset", seconds * MICROS_PER_SECOND)
        assert store.leases.acquire_leadership(holder, 600) is is_acquired


def test_only_the_leader_can_release_its_lease():
    store = get_default_store()
    store.leases.acquire_leadership("a", 600)

    store.leases.release_leadership("b")
    assert not store.leases.acquire_leadership("c", 600)
    store.leases.release_leadership("a")
    assert store.leases.acquire_leadership("c", 600)


def test_one_of_many_contenders_becomes_the_leader():
    store, barrier = get_default_store(), Barrier(6)

    def acquire_leadership_concurrently(holder):
        with store.use_dedicated_connection():
            barrier.wait(30)
            return store.leases.acquire_leadership(holder, 600)

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(acquire_leadership_concurrently, "abcdef")) == 1


def test_a_worker_that_stops_releases_the_leadership_immediately(configure):
    configure(LEASE=600, RETENTION=0)
    store = get_default_store()
    ids = enqueue_noop_jobs(1)
    store.jobs.cancel(ids)

    with Workers():
        wait_until(lambda: not store.jobs.get(ids))
        assert not store.leases.acquire_leadership("next", 600)

    assert store.leases.acquire_leadership("next", 600)


@on_postgres_and_redis
def test_a_scheduler_takes_over_maintenance_only_once_the_leaders_lease_has_expired(workers, configure):
    configure(LEASE=1, RETENTION=0)
    store = get_default_store()
    store.leases.acquire_leadership("dead", 600)
    pruned_ids = enqueue_noop_jobs(1)
    store.jobs.cancel(pruned_ids)
    scheduled_ids = enqueue_noop_jobs(1, delay=1000)
    workers.start_command("runscheduler").wait_until_ready()

    expires_at = store.get_time() + MICROS_PER_SECOND
    store.leases.acquire_leadership("dead", 1)
    wait_until(lambda: not store.jobs.get(pruned_ids))

    assert store.get_time() >= expires_at
    wait_until(lambda: store.jobs.get(scheduled_ids)[0].state == "ready")
