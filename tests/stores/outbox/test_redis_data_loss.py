"""Jobs that were enqueued in a transaction survive a total or a partial loss of Redis's data."""

import threading
from datetime import timedelta

import pytest
from django.db import connection, transaction

from django_eddyq import JobNotFound, State, Workers, control, enqueue_batch, enqueue_many, get_batch, get_job
from django_eddyq.models import OutboxCheckpoint, OutboxEntry, RetainedEntry
from django_eddyq.stores.outbox.obsolete_entries import TOMBSTONE_SECONDS
from django_eddyq.stores.outbox.recovery import restore_next_page
from django_eddyq.stores.outbox.tables import PAGE_SIZE
from django_eddyq.stores.registry import get_client, get_store
from django_eddyq.testing import drain
from django_eddyq.worker.maintenance import outbox_relay
from tests.stores.outbox.data_loss_tasks import (
    add_member,
    fail_after_gate,
    record_index,
    record_results,
    return_after_gate,
)
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo, fail, gated, note

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb")  # The database that holds the outbox.
on_one_database = pytest.mark.stores("postgres")


@pytest.fixture(autouse=True)
def server(start_redis, use_redis, configure, monkeypatch, ledger):
    """A Redis that restarts from its latest snapshot, or empty if it has none."""
    server = start_redis(settings={"appendonly": "no"})
    configure(LEASE=3, QUEUES={"unserved": {}})
    use_redis(URL=server.get_url())
    for name in ("IDLE_INTERVAL", "ACTIVE_INTERVAL", "SCAN_INTERVAL"):
        monkeypatch.setattr(outbox_relay, name, 0.1)
    return server


def synchronize_outbox():
    """Do what a relay does between data losses."""
    client = get_client("redis")
    client.relay_entries(list(OutboxEntry.objects.all()))
    client.retention.synchronize_entries(list(RetainedEntry.objects.values_list("pk", flat=True)))


def wait_for_recovery():
    wait_until(lambda: OutboxCheckpoint.objects.filter(lost_at__isnull=False, is_recovering=False).exists())


def recover_and_run():
    with Workers(queues=["default"]):
        wait_for_recovery()
        # It runs after every restored job that is ready.
        echo.using(priority=-100).enqueue(0).result(timeout=30)


def get_loss_statuses():
    return [problem.status for problem in control.health().reasons if problem.code == "data_loss"]


@pytest.mark.extended
@pytest.mark.parametrize("has_relay_run", [False, True])
def test_a_committed_job_runs_after_a_total_loss(server, workers, ledger, has_relay_run):
    with transaction.atomic():
        job = note.enqueue("survivor")
    if has_relay_run:
        synchronize_outbox()
    assert get_loss_statuses() == []
    server.restart(crash=True)
    assert (get_job(job.id).state, get_loss_statuses()) == (State.READY, ["unhealthy"])
    worker = workers.run_burst()
    assert (ledger.get_values("ran"), get_loss_statuses()) == (["survivor"], ["degraded"])
    assert "has lost data" in worker.output
    assert (OutboxEntry.objects.count(), RetainedEntry.objects.count()) == (0, 0)


def test_a_restart_from_a_snapshot_restores_later_jobs_cancellations_and_deletions(server, ledger):
    with transaction.atomic():
        _, cancelled, deleted = enqueue_many([note.prepare(key) for key in ("early", "cancelled", "deleted")])
    synchronize_outbox()
    server.client.save()
    with transaction.atomic():
        note.enqueue("late")
    synchronize_outbox()
    assert cancelled.cancel()
    assert control.delete(deleted.id)
    server.restart(crash=True)
    recover_and_run()
    assert sorted(ledger.get_values("ran")) == ["early", "late"]
    assert get_job(cancelled.id).state == State.CANCELLED
    with pytest.raises(JobNotFound):
        get_job(deleted.id)


@on_one_database
@pytest.mark.parametrize("has_relay_run", [False, True])
def test_cancelled_and_deleted_jobs_are_not_restored(server, ledger, has_relay_run):
    with transaction.atomic():
        jobs = enqueue_many([note.using(tags=[str(index)]).prepare(index) for index in range(5)])
    if has_relay_run:
        synchronize_outbox()
    assert jobs[0].cancel()
    assert control.delete(jobs[1].id)
    assert (control.cancel_all(tag="2"), control.delete_all(tag="3")) == (1, 1)
    assert jobs[4].cancel()
    assert jobs[4].retry()
    server.client.flushall()
    recover_and_run()
    assert ledger.get_values("ran") == [4]
    assert RetainedEntry.objects.get(pk=jobs[1].id).job == ""
    lost_at = OutboxCheckpoint.objects.get().lost_at
    synchronize_outbox()
    assert (get_loss_statuses(), OutboxCheckpoint.objects.get().lost_at) == (["degraded"], lost_at)


@on_one_database
def test_a_lost_job_can_be_cancelled_before_it_is_restored(server, ledger):
    with transaction.atomic():
        job = note.enqueue()
    synchronize_outbox()
    server.client.flushall()
    assert job.cancel()
    recover_and_run()
    assert (ledger.count_entries("ran"), get_job(job.id).state) == (0, State.CANCELLED)


@on_one_database
def test_finished_and_pruned_jobs_do_not_run_again(server, ledger):
    with transaction.atomic():
        note.enqueue("finished")
        pruned = note.using(keep=0).enqueue("pruned")
    assert len(drain()) == 2
    assert control.prune() == 1
    with pytest.raises(JobNotFound):
        get_job(pruned.id)
    synchronize_outbox()
    server.client.flushall()
    recover_and_run()
    assert ledger.get_values("ran") == ["finished", "pruned"]


@pytest.mark.extended
def test_entries_are_deleted_once_their_jobs_have_finished(advance):
    with transaction.atomic():
        enqueue_many([gated.prepare()] * 1200)
        fail.using(max_attempts=1, priority=-1).enqueue()
        cancelled = note.using(queue_name="unserved").enqueue()
    cancelled.cancel()
    with Workers(queues=["unserved"]):
        wait_until(lambda: RetainedEntry.objects.count() == 1202)
        assert not OutboxEntry.objects.exists()
    control.delete_all(task=gated.name)
    advance(TOMBSTONE_SECONDS + 1)
    with Workers():
        wait_until(lambda: not RetainedEntry.objects.exists())


@pytest.mark.extended
@on_one_database
def test_jobs_that_do_not_all_fit_in_memory_are_restored_as_workers_free_memory(server, ledger):
    with transaction.atomic():
        enqueue_many([record_index.prepare(index, "x" * 5000) for index in range(900)])
    synchronize_outbox()
    server.client.flushall()
    server.client.config_set("maxmemory", server.client.info("memory")["used_memory"] + 2 * 2**20)
    with Workers():
        wait_for_recovery()
        wait_until(lambda: not RetainedEntry.objects.exclude(status="deleted").exists())
    assert sorted(ledger.get_values("ran")) == list(range(900))


def enqueue_and_lose_data(server, job_count):
    """Enqueue in a transaction, lose all of Redis's data, and begin the recovery. Return the client."""
    with transaction.atomic():
        enqueue_many(echo.prepare(index) for index in range(job_count))
    server.restart(crash=True)
    client = get_client("redis")
    client.retention.begin_recovery(client.retention.get_checkpoint())
    return client


@on_one_database
def test_a_recovery_ends_while_producers_keep_adding_entries(server):
    client = enqueue_and_lose_data(server, PAGE_SIZE + 1)
    page_count = 0
    while restore_next_page(client):
        page_count += 1
        assert page_count < 10
        with transaction.atomic():
            echo.enqueue("late")
    assert control.stats()["default"].ready == PAGE_SIZE + 1 + page_count


@pytest.mark.extended
@on_one_database
def test_a_recovery_resumes_after_a_restart_that_loses_nothing(server):
    client = enqueue_and_lose_data(server, PAGE_SIZE + 1)
    restore_next_page(client)
    cursor, server_token = client.retention.recovery.get_cursor()
    assert cursor.last_id
    server.client.save()
    server.restart(crash=True)
    # A relay that was in the middle of a page cannot know that its pushes survived.
    client.retention.recovery.advance_cursor(cursor, server_token, cursor._replace(stage=cursor.stage + 1))
    assert client.retention.recovery.get_cursor()[0] == cursor
    with Workers(queues=["unserved"]):
        wait_for_recovery()
    assert control.stats()["default"].ready == PAGE_SIZE + 1


@on_one_database
def test_a_second_loss_starts_the_recovery_from_the_first_entry(server):
    client = enqueue_and_lose_data(server, PAGE_SIZE + 1)
    restore_next_page(client)
    server.client.flushall()
    with Workers(queues=["unserved"]):
        wait_for_recovery()
    assert control.stats()["default"].ready == PAGE_SIZE + 1


@on_one_database
def test_a_relay_that_dies_with_the_lock_delays_the_others_only_until_it_expires():
    recovery = get_client("redis").retention.recovery
    assert recovery.acquire_relay_lock("dead")
    recovery.release_relay_lock("other")
    assert not recovery.acquire_relay_lock("other")
    with transaction.atomic():
        echo.enqueue(1)
    with Workers(queues=["default"]):
        wait_until(lambda: not OutboxEntry.objects.exists())


def test_a_delay_survives(server):
    with transaction.atomic():
        job = note.using(run_after=timedelta(hours=2)).enqueue()
    synchronize_outbox()
    server.client.flushall()
    recover_and_run()
    (restored,) = control.jobs(state="scheduled")
    assert restored.id == job.id
    assert abs(restored.run_at - job.run_at) < timedelta(seconds=2)


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_a_batch_keeps_its_finished_members_and_runs_its_callback_once(server, ledger, has_snapshot):
    with transaction.atomic():
        members = [echo.prepare("é"), fail.using(max_attempts=1).prepare(), add_member.prepare("unserved")]
        batch = enqueue_batch(members, on_complete=record_results.prepare())
    if has_snapshot:
        server.client.save()
    assert len(drain(queues=["default"])) == 3
    synchronize_outbox()
    server.restart(crash=True)
    with Workers():
        get_batch(batch.id).callback().result(timeout=30)
        wait_until(lambda: not RetainedEntry.objects.exists())
    assert ledger.get_values("callback", "counts") == [[4, 3, 1]]
    assert ledger.get_values("callback", "results") == [["added", "adder", "é"]]
    assert ledger.count_entries("adder") == 1


@on_one_database
@pytest.mark.parametrize("is_release_recorded", [False, True])
def test_a_released_callback_of_a_database_batch_survives(server, configure, ledger, is_release_recorded):
    configure(QUEUES={"local": {"STORE": "database"}})
    batch = enqueue_batch([echo.using(queue_name="local").prepare("a")], on_complete=record_results.prepare())
    synchronize_outbox()
    drain(queues=["local"])
    assert batch.callback().state == State.READY
    if not is_release_recorded:
        RetainedEntry.objects.update(status="waiting")
    server.client.flushall()
    recover_and_run()
    assert ledger.get_values("callback", "counts") == [[1, 1, 0]]


@on_one_database
@pytest.mark.parametrize("has_snapshot", [False, True])
def test_a_released_callback_waits_again_for_members_whose_outcomes_were_lost(server, ledger, has_snapshot):
    with transaction.atomic():
        member = echo.using(queue_name="unserved").prepare("a")
        batch = enqueue_batch([member], on_complete=record_results.prepare())
    synchronize_outbox()
    if has_snapshot:
        server.client.save()
    drain(queues=["unserved"])
    get_client("redis").retention.synchronize_entries([batch.callback().id])
    server.restart(crash=True)
    recover_and_run()
    assert ledger.count_entries("callback") == 0
    drain()
    assert ledger.get_values("callback", "counts") == [[1, 1, 0]]


@on_one_database
def test_a_batch_whose_end_was_seen_before_its_jobs_is_restored_whole(server, ledger):
    with transaction.atomic():
        batch = enqueue_batch([echo.prepare("a")], on_complete=record_results.prepare())
    drain()
    get_client("redis").retention.synchronize_entries([batch.id])
    server.restart(crash=True)
    with Workers():
        wait_for_recovery()
        ledger.wait_for_entries("callback", 2, timeout=15)
    assert get_batch(batch.id).is_finished


@on_one_database
def test_dependents_wait_only_for_parents_that_have_not_succeeded(server, ledger):
    direct_parent = note.enqueue("direct parent")
    with transaction.atomic():
        early_parent = note.enqueue("early parent")
        late_parent = note.using(queue_name="unserved").enqueue("late parent")
        child = note.using(after=[direct_parent, early_parent, late_parent]).enqueue("child")
        released = note.using(after=direct_parent, queue_name="unserved").enqueue("released child")
    drain(queues=["default"])
    synchronize_outbox()
    server.client.flushall()
    recover_and_run()
    assert (get_job(child.id).state, get_job(released.id).state) == (State.WAITING, State.READY)
    drain(queues=["default", "unserved"])
    assert sorted(ledger.get_values("ran")) == [
        "child",
        "direct parent",
        "early parent",
        "late parent",
        "released child",
    ]


@on_one_database
def test_unique_and_debounced_jobs_run_once_with_the_right_arguments(server, ledger):
    for key in ("first", "second"):
        with transaction.atomic():
            note.using(unique="unique").enqueue(f"unique {key}")
            debounced = note.using(debounce=0.1, unique="debounced").enqueue(f"debounced {key}")
    synchronize_outbox()
    server.client.flushall()
    with Workers():
        debounced.result(timeout=30)
        wait_until(lambda: not RetainedEntry.objects.exists())
    assert sorted(ledger.get_values("ran")) == ["debounced second", "unique first"]


@pytest.mark.extended
@on_one_database
def test_a_schedules_tick_survives(server, workers, ledger, configure):
    configure(SCHEDULES={"tick": {"TASK": "tests.testapp.tasks.note", "EVERY": 1}})
    scheduler = workers.start_command("runscheduler")
    wait_until(RetainedEntry.objects.exists)
    assert scheduler.stop() == 0
    tick_ids = {job.id for job in control.jobs()}
    server.client.flushall()
    recover_and_run()
    assert {get_job(job_id).state for job_id in tick_ids} == {State.SUCCEEDED}


@pytest.mark.extended
@on_one_database
@pytest.mark.parametrize("has_snapshot", [False, True])
@pytest.mark.parametrize("ends_during_outage", [False, True])
def test_a_running_job_does_not_start_again(server, workers, ledger, has_snapshot, ends_during_outage):
    with transaction.atomic():
        succeeding, failing = return_after_gate.enqueue("result"), fail_after_gate.enqueue()
    synchronize_outbox()
    if has_snapshot:
        server.client.save()
    workers.start()
    ledger.wait_for_entries("started", count=2)
    synchronize_outbox()
    server.stop(crash=True)
    if ends_during_outage:
        ledger.open_gate()
        ledger.wait_for_entries("finished", count=2)
    server.start()
    wait_for_recovery()
    ledger.open_gate()
    assert succeeding.result(timeout=30) == "result"
    wait_until(lambda: get_job(failing.id).state == State.FAILED)
    assert ledger.count_entries("started") == 2
    assert all(get_job(succeeding.id).worker_ids)
    stats = control.stats()["default"]
    assert (stats.ready, stats.running, stats.succeeded, stats.failed) == (0, 0, 1, 1)


@on_one_database
def test_a_job_whose_outcome_was_lost_does_not_stay_running(server, ledger):
    with Workers():
        job = gated.enqueue()
        ledger.wait_for_entries("started")
        wait_until(OutboxCheckpoint.objects.exists)
        server.client.save()
        ledger.open_gate()
        job.result(timeout=30)
        server.restart(crash=True)
        ledger.wait_for_entries("finished", count=2)
        wait_until(lambda: get_job(job.id).state == State.SUCCEEDED)


@on_one_database
def test_a_failover_to_a_lagging_replica_loses_nothing(server, start_redis, use_redis, ledger):
    replica = start_redis(settings={"replicaof": f"{server.host} {server.port}"})
    with transaction.atomic():
        early = note.enqueue("early")
    synchronize_outbox()
    wait_until(lambda: replica.client.sismember("{eddyq}:retained", early.id))
    replica.client.replicaof("NO", "ONE")
    with transaction.atomic():
        note.enqueue("late")
    synchronize_outbox()
    use_redis(URL=replica.get_url())
    recover_and_run()
    assert sorted(ledger.get_values("ran")) == ["early", "late"]


@on_one_database
def test_a_restart_that_loses_nothing_is_not_reported(server, ledger):
    with transaction.atomic():
        job = note.enqueue()
    synchronize_outbox()
    server.client.save()
    server.restart(crash=True)
    with Workers():
        job.result(timeout=30)
    assert (ledger.count_entries("ran"), get_loss_statuses()) == (1, [])


@on_one_database
def test_a_pushed_row_is_not_reported_as_lagging(advance):
    with transaction.atomic():
        note.enqueue()
    advance(3600)
    assert "outbox_lag" not in [problem.code for problem in control.health().reasons]


@pytest.mark.stores("postgres", "mariadb")
def test_an_open_transaction_that_cancels_a_job_does_not_stall_the_relay():
    with transaction.atomic():
        cancelled, other = enqueue_many([note.prepare(), note.prepare()])

    def run_relay():
        synchronize_outbox()
        connection.close()

    with transaction.atomic():
        assert cancelled.cancel()
        thread = threading.Thread(target=run_relay)
        thread.start()
        thread.join(20)
        assert not thread.is_alive()
    assert RetainedEntry.objects.filter(pk=other.id).exists()
    assert get_store("redis").jobs.get([cancelled.id])[0].state == State.CANCELLED
