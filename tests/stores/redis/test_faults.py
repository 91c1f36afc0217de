"""A Redis that is full, restricted, emptied, unresponsive or has a large backlog."""

from collections import defaultdict

import pytest

from django_eddyq import State, StoreUnavailable, Workers, control, enqueue_many
from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.domain.jobs import JobAttributes, JobFilter
from django_eddyq.domain.retention import Retention
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.redis.library import get_library
from django_eddyq.stores.registry import get_store
from django_eddyq.worker.maintenance.rescue import rescue_lost_jobs
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo, noop

pytestmark = pytest.mark.stores("redis")


@pytest.mark.extended
@pytest.mark.parametrize(("policy", "reported"), [("allkeys-lru", True), ("noeviction", False)])
def test_workers_log_an_evicting_policy_without_config(start_redis, use_redis, workers, policy, reported):
    server = start_redis(acl="~* &* +@all -config", settings={"maxmemory-policy": policy})
    use_redis(URL=server.get_url())
    job = echo.enqueue(1)
    worker = workers.start()
    assert job.result(timeout=30) == 1
    assert (f"maxmemory-policy {policy}, so" in " ".join(get_store("redis").stats.list_server_warnings())) == reported
    if reported:
        worker.wait_for_output(f"The Redis store 'redis' has maxmemory-policy {policy}, so it deletes jobs")
    assert worker.stop() == 0
    assert worker.output.count("maxmemory-policy") == 2 * reported  # The policy, and the advice.
    assert server.password not in worker.output


def test_an_account_limited_to_its_keys_and_with_no_channels_works(start_redis, use_redis):
    use_redis(URL=start_redis(acl="~{eddyq}:* resetchannels +@all -@dangerous").get_url())
    with Workers():
        assert [echo.enqueue(number).result(timeout=30) for number in range(2)] == [0, 1]
    assert get_store("redis").stats.list_server_warnings() == []


def test_a_wrong_password_is_not_repeated_in_the_error(start_redis, use_redis):
    server = start_redis(acl="~* +@all")
    use_redis(URL=server.get_url().replace(server.password, "wrong-secret"))
    with pytest.raises(StoreUnavailable, match="invalid username-password") as caught:
        noop.enqueue()
    assert "wrong-secret" not in str(caught.value)


def test_at_maxmemory_enqueue_raises_and_workers_still_drain(start_redis, use_redis, workers):
    server = start_redis()
    use_redis(URL=server.get_url())
    enqueue_many([noop.prepare()] * 50)
    server.client.config_set("maxmemory", 1)
    with pytest.raises(StoreUnavailable, match="memory"):
        noop.enqueue()
    workers.run_burst()
    stats = control.stats()["default"]
    assert (stats.succeeded, stats.ready) == (50, 0)


def test_a_job_whose_data_is_missing_is_reported_and_skipped(store, caplog):
    damaged, intact = echo.enqueue(1), echo.enqueue(2)
    store.server.client.hdel("{eddyq}:bodies", damaged.id)
    with Workers():
        assert intact.result(timeout=30) == 2
    assert f"Job {damaged.id} is skipped" in caplog.text
    assert control.stats()["default"].ready == 0


@pytest.mark.extended
def test_a_worker_survives_a_function_flush_and_an_empty_restart(store, workers):
    worker = workers.start()
    for inject_fault in (store.server.client.function_flush, lambda: store.server.restart(crash=True)):
        inject_fault()
        wait_until(store.server.client.function_list, message="the worker to load the library")
        assert echo.enqueue(1).result(timeout=60) == 1
        wait_until(get_store("redis").leases.list_workers)
    assert worker.stop() == 0


def test_an_append_only_file_keeps_jobs_through_a_crash(start_redis, use_redis):
    server = start_redis(durable=True)
    use_redis(URL=server.get_url())
    job = echo.enqueue(1)
    server.restart(crash=True)
    with Workers():
        assert job.result(timeout=30) == 1


def test_two_versions_of_the_library_coexist(store):
    name, source = get_library()
    client = store.server.client
    client.function_load(source.replace(name, "eddyq_previous"), replace=True)
    job = noop.enqueue()
    assert client.fcall("eddyq_previous_cancel", 1, "{eddyq}:", 0, job.id) == 1
    job.refresh()
    assert job.state == State.CANCELLED


def test_an_enqueue_whose_reply_was_lost_makes_one_job(store, proxy, use_redis):
    use_redis(URL=store.server.get_url(port=proxy.port)).get_time()
    proxy.drop_reply(request_substring=b"_enqueue")
    job = noop.enqueue()
    assert proxy.dropped_reply_count == 1
    assert [found.id for found in get_store("redis").jobs.find(JobFilter(), 10)] == [job.id]
    assert control.stats()["default"].ready == 1


def test_an_unresponsive_server_raises_after_the_response_timeout(store, proxy, use_redis):
    use_redis(URL=store.server.get_url(port=proxy.port), RESPONSE_TIMEOUT=0.1)
    proxy.drop_traffic()
    with pytest.raises(StoreUnavailable, match="Timeout"):
        noop.enqueue()


def test_no_call_processes_more_than_one_batch_of_a_large_backlog(start_redis, use_redis, advance, monkeypatch, caplog):
    caplog.set_level("CRITICAL", "django_eddyq")
    server, job_count = start_redis(), 3 * BATCH_SIZE
    redis = use_redis(URL=server.get_url())
    redis.get_time()
    call = redis.connection.call
    sizes, cpu_seconds_by_operation = [], defaultdict(list)

    def get_cpu_seconds():
        # A PING waits for as long as a call keeps the server busy. Unlike its delay, this does not grow with load.
        used = server.client.info("cpu")
        return used["used_cpu_user"] + used["used_cpu_sys"]

    def count_jobs():
        stats = redis.stats.count_jobs_by_state().get("default")
        return [getattr(stats, state, 0) for state in State]

    def measured_call(operation, *args, **options):
        if operation == "count_jobs_by_state":
            return call(operation, *args, **options)
        initial_counts, initial_cpu_seconds = count_jobs(), get_cpu_seconds()
        reply = call(operation, *args, **options)
        cpu_seconds_by_operation[operation].append(get_cpu_seconds() - initial_cpu_seconds)
        moved_count = max(abs(old - new) for old, new in zip(initial_counts, count_jobs(), strict=True))
        sizes.append(max(moved_count, len(reply) if isinstance(reply, list) else 0))
        return reply

    monkeypatch.setattr(redis.connection, "call", measured_call)
    ids = redis.jobs.enqueue([(JobAttributes("default", "app.task", delay=10**9), "[[],{}]")] * job_count).ids
    advance(2000)
    while redis.claims.promote_due_jobs(["default"]):
        pass
    assert len(redis.jobs.find(JobFilter(states=("ready",)), job_count)) == job_count
    assert redis.jobs.find(JobFilter(task="another.task"), 1) == []
    for token in range(1, job_count // BATCH_SIZE + 1):
        redis.claims.claim_jobs(ClaimRequest("default", job_count, "lost-worker", token))
    assert len(redis.claims.list_running_jobs(orphaned=True)) == job_count
    assert redis.jobs.cancel(ids) == job_count
    monkeypatch.setattr(redis.connection, "call", call)  # A rescue makes one call for each job.
    for running_count in range(job_count - BATCH_SIZE, -1, -BATCH_SIZE):
        rescue_lost_jobs(redis, 0)
        assert redis.stats.count_jobs_by_state()["default"].running == running_count
    monkeypatch.setattr(redis.connection, "call", measured_call)
    while redis.maintenance.prune_by_retention("default", State.CANCELLED, Retention(count=0)):
        pass
    assert (redis.stats.count_jobs_by_state(), max(sizes)) == ({}, BATCH_SIZE)
    max_seconds = {operation: max(seconds) for operation, seconds in cpu_seconds_by_operation.items()}
    assert max(max_seconds.values()) < 0.05, max_seconds
    assert max(server.client.memory_usage(key) for key in server.client.scan_iter()) < 1000
