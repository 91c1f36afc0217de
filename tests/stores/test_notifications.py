"""Notifications reduce the latency of workers, and correctness does not depend on them."""

from datetime import timedelta

import pytest
from django.db import connection, transaction

from django_eddyq import Workers, control, get_job
from django_eddyq.stores.database.postgresql import notifications
from django_eddyq.stores.notifications import Topic
from tests.support.jobs import get_default_store, wait_for_stored_state
from tests.testapp.tasks import fail, note

pytestmark = pytest.mark.stores("postgres")


@pytest.fixture
def without_polling(store, ledger, configure):
    configure(POLL_INTERVAL=3600, QUEUES={"other": {}})
    with Workers(threads=2):
        wait_for_stored_state(note.enqueue("warm"), "succeeded")
        yield


def test_notify_is_sent_after_the_commit_and_never_after_a_rollback(store):
    store.server.run_sql(f"ALTER DATABASE {connection.settings_dict['NAME']} SET log_statement = 'all'")
    connection.close()
    log_offset = len(store.server.log)

    with transaction.atomic():
        note.enqueue()
        transaction.set_rollback(True)
    with transaction.atomic():
        note.enqueue()
        note.enqueue()

    before, after = store.server.log[log_offset:].split("statement: COMMIT")
    assert "INSERT" in before
    assert "notify" not in before.lower()
    assert "NOTIFY" in after


def test_every_job_runs_when_every_notification_is_dropped(store, workers, ledger, configure, monkeypatch):
    configure(POLL_INTERVAL=0.2)
    workers.start()
    monkeypatch.setitem(notifications.CHANNELS, Topic.WORKERS, "nobody_listens")

    for key in range(3):
        wait_for_stored_state(note.enqueue(key), "succeeded")
    wait_for_stored_state(note.using(run_after=timedelta(seconds=0.1)).enqueue(3), "succeeded")

    assert ledger.get_values("ran") == [0, 1, 2, 3]


@pytest.mark.extended
def test_the_last_enqueue_of_a_burst_wakes_a_worker(workers, ledger, configure):
    configure(POLL_INTERVAL=3600)
    workers.start()

    for burst in range(40):
        size = 2 + burst % 5
        for _ in range(size):
            note.enqueue(burst)
        assert len(ledger.wait_for_entries("ran", size, key=burst)) == size


@pytest.mark.usefixtures("without_polling")
def test_one_commit_wakes_each_of_its_queues_and_its_scheduled_jobs():
    with transaction.atomic():
        jobs = [
            note.enqueue(),
            note.using(queue_name="other").enqueue(),
            note.using(run_after=timedelta(hours=1)).enqueue(),
            note.using(run_after=timedelta(seconds=0.3)).enqueue(),
        ]
    distant_job = jobs.pop(2)

    assert [wait_for_stored_state(job, "succeeded").attempts for job in jobs] == [1, 1, 1]
    assert wait_for_stored_state(distant_job, "scheduled").attempts == 0


@pytest.mark.usefixtures("without_polling")
def test_automatic_and_manual_retries_wake_a_worker():
    job = fail.using(backoff=0.05).enqueue()
    assert wait_for_stored_state(job, "failed").attempts == 3

    control.retry(job.id)

    assert wait_for_stored_state(job, "failed").attempts == 6


def test_workers_are_notified_of_a_released_job_only_once_it_is_ready(store, monkeypatch):
    child, states = note.using(after=note.enqueue("parent")).enqueue("child"), []
    monkeypatch.setattr(
        get_default_store().notifier, "notify_workers", lambda notifications: states.append(get_job(child.id).state)
    )
    get_default_store().batches.release_waiting_jobs([child.id])
    assert states == ["ready"]
