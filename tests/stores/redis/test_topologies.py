"""The store over TLS and Unix sockets, and on Cluster and Sentinel."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, takewhile

import pytest
from django.db import transaction

from django_eddyq import StoreUnavailable, Workers, control, enqueue_many, pubsub
from tests.support.redis_servers import ClusterNode, Sentinel
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo, flaky, note

pytestmark = pytest.mark.stores("redis")


def assert_everything_works(store):
    with Workers(), pubsub.subscribe("prices") as subscriber:
        with transaction.atomic():
            job = flaky.enqueue(value="done")
            pubsub.publish("prices", 1)
        assert job.result(timeout=60) == "done"
        assert subscriber.get(timeout=30).value == 1
    assert store.stats.list_server_warnings() == []
    subscription = store.notifier.subscribe()
    assert subscription.is_live
    subscription.close()


def test_tls_with_a_password(start_redis, use_redis):
    assert_everything_works(use_redis(URL=start_redis(tls=True, acl="~* &* +@all").get_url()))


def test_an_untrusted_certificate_is_refused(start_redis, use_redis):
    use_redis(URL=start_redis(tls=True).get_url().partition("?")[0])
    with pytest.raises(StoreUnavailable, match="certificate"):
        echo.enqueue(1)


def test_a_unix_socket(start_redis, use_redis):
    server = start_redis(settings={"unixsocket": "socket"})
    assert_everything_works(use_redis(URL=f"unix://{server.directory}/socket"))


def start_cluster(start_redis, slot_ranges, **options):
    nodes = [start_redis(ClusterNode, **options) for _ in slot_ranges]
    first = nodes[0]
    for node, slots in zip(nodes, slot_ranges, strict=True):
        node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        node.client.execute_command("CLUSTER", "MEET", first.host, first.port, first.settings["cluster-port"])
    wait_until(lambda: all("cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO") for node in nodes), 60)
    return nodes


def migrate_slot(source, target, slot):
    """Do what `redis-cli --cluster reshard` does, one key at a time."""
    source_id, target_id = (node.client.execute_command("CLUSTER", "MYID") for node in (source, target))
    target.client.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source.client.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    while keys := source.client.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 1):
        source.client.migrate(target.host, target.port, keys, 0, 5000, replace=True)
    for node in (target, source):
        node.client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)


@pytest.mark.extended
def test_resharding_loses_and_repeats_no_job(start_redis, use_redis, workers, ledger):
    nodes = start_cluster(start_redis, [(0, 8000), (8001, 16383)])
    use_redis(URL=nodes[0].get_url(), CLUSTER=True)
    slot = nodes[0].client.execute_command("CLUSTER", "KEYSLOT", "{eddyq}")
    source, target = nodes if slot <= 8000 else nodes[::-1]
    delayed = enqueue_many([note.using(run_after=3600).prepare("delayed")] * 100)
    workers.start()
    acknowledged, stop = [], threading.Event()

    def produce():
        for key in takewhile(lambda _: not stop.wait(0.002), count()):
            with suppress(StoreUnavailable):
                note.enqueue(key)
                acknowledged.append(key)

    with ThreadPoolExecutor(1) as pool:
        producer = pool.submit(produce)
        try:
            for _ in range(3):
                ledger.wait_for_entries("ran", count=ledger.count_entries("ran") + 50)
                migrate_slot(source, target, slot)
                source, target = target, source
        finally:
            stop.set()
        producer.result()
    wait_until(lambda: control.stats()["default"].succeeded >= len(acknowledged))
    assert sorted(ledger.get_values("ran")) == acknowledged
    assert len(control.jobs(state="scheduled", limit=200)) == len(delayed)


@pytest.mark.extended
def test_a_three_node_cluster(start_redis, use_redis):
    nodes = start_cluster(start_redis, [(0, 5000), (5001, 11000), (11001, 16383)])
    first = nodes[0]
    for namespace in "abc":  # One on each node.
        assert_everything_works(use_redis(URL=first.get_url(), CLUSTER=True, NAMESPACE=namespace))
    assert all(node.client.dbsize() for node in nodes)


@pytest.mark.extended
def test_jobs_workers_and_subscribers_follow_a_sentinel_failover(start_redis, use_redis, workers):
    primary = start_redis()
    replica = start_redis(settings={"replicaof": f"{primary.host} {primary.port}"})
    wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
    sentinel = start_redis(Sentinel, primary)
    store = use_redis(URL=None, SENTINEL={"SERVICE": sentinel.service, "HOSTS": [(sentinel.host, sentinel.port)]})
    workers.start()
    assert echo.enqueue("before").result(timeout=30) == "before"
    waiting = echo.using(run_after=3600).enqueue("replicated")
    wait_until(lambda: replica.client.hexists("{eddyq}:bodies", waiting.id))
    wait_until(lambda: any(info["master-port"] for info in sentinel.client.sentinel_slaves("main")))

    def try_get_time():
        with suppress(StoreUnavailable):
            return store.get_time()

    def try_receive_message():
        pubsub.publish("prices", 1)
        with suppress(TimeoutError):
            return subscriber.get(timeout=0.2)

    with pubsub.subscribe("prices") as subscriber:
        primary.stop(crash=True)
        with transaction.atomic():
            during = echo.enqueue("during")
        wait_until(try_get_time, 90)
        assert waiting.retry()
        assert [job.result(timeout=60) for job in (waiting, during)] == ["replicated", "during"]
        wait_until(try_receive_message)
