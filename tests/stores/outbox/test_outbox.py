"""A job for Redis that is enqueued in a transaction is pushed if and only if the transaction commits."""

import signal
from datetime import timedelta

import pytest
from django.db import connection, transaction

from django_eddyq import JobNotFound, State, StoreUnavailable, control, enqueue_many, get_job
from django_eddyq.domain.jobs import JobFilter
from django_eddyq.domain.outbox import RELAYED_ID_TTL_SECONDS
from django_eddyq.models import OutboxEntry, RetainedEntry
from django_eddyq.stores.registry import get_client, get_store
from tests.support.waiting import wait_until
from tests.testapp.tasks import note

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb")  # The database that holds the outbox.
on_one_database = pytest.mark.stores("postgres")

KILLED_AFTER_COMMIT = """
import os
from django.db import transaction
from tests.testapp.tasks import note
with transaction.atomic():
    transaction.on_commit(lambda: os.kill(os.getpid(), 9))
    note.enqueue("survivor")
"""


@pytest.fixture(autouse=True)
def redis_store(redis_server, use_redis):
    use_redis(URL=redis_server.get_url())


def get_redis_states():
    return {job.id: job.state for job in get_store("redis").jobs.find(JobFilter(), 5000)}


def relay_all_entries():
    get_client("redis").relay_entries(list(OutboxEntry.objects.all()))


@pytest.fixture
def unpushed_job(redis_server):
    """A job that was committed while Redis was down. Redis is still down."""
    redis_server.stop()
    with transaction.atomic():
        return note.enqueue("unpushed")


def test_a_job_reaches_redis_at_the_commit_and_its_row_is_retained():
    with transaction.atomic():
        job = note.enqueue()
        assert (get_redis_states(), OutboxEntry.objects.count()) == ({}, 1)
    assert (get_redis_states(), OutboxEntry.objects.count()) == ({job.id: "ready"}, 1)
    relay_all_entries()
    assert (get_redis_states(), OutboxEntry.objects.count(), RetainedEntry.objects.count()) == ({job.id: "ready"}, 0, 1)


def test_a_large_bulk_enqueue_keeps_its_ids_and_order():
    with transaction.atomic():
        jobs = enqueue_many([note.prepare(number) for number in range(1100)])
    assert list(get_redis_states()) == [job.id for job in jobs][::-1]
    assert get_job(jobs[-1].id).args == [1099]
    relay_all_entries()
    assert not OutboxEntry.objects.exists()


@on_one_database
def test_outside_a_transaction_the_database_is_not_even_opened():
    connection.close()
    assert note.enqueue().id in get_redis_states()
    assert connection.connection is None


@pytest.mark.parametrize("outbox", [True, False])
def test_a_rollback_discards_only_its_own_jobs(use_redis, outbox):
    use_redis(OUTBOX=outbox)
    with transaction.atomic():
        rolled_back = note.enqueue()
        transaction.set_rollback(True)
    with transaction.atomic():
        kept = note.enqueue()
        with transaction.atomic():
            inner = note.enqueue()
            transaction.set_rollback(True)
        assert (get_redis_states(), OutboxEntry.objects.count()) == ({}, int(outbox))
    assert (get_redis_states(), OutboxEntry.objects.count()) == ({kept.id: "ready"}, int(outbox))
    for job in (rolled_back, inner):
        with pytest.raises(JobNotFound):
            job.refresh()


def test_under_manual_transaction_management_the_relay_pushes():
    transaction.set_autocommit(False)
    note.enqueue()
    transaction.rollback()
    job = note.enqueue()
    transaction.commit()
    transaction.set_autocommit(True)
    relay_all_entries()
    assert get_redis_states() == {job.id: "ready"}


@pytest.mark.extended
def test_a_kill_between_commit_and_push_loses_nothing(workers, ledger):
    assert workers.start_command("shell", "-c", KILLED_AFTER_COMMIT).wait() == -signal.SIGKILL
    assert (get_redis_states(), OutboxEntry.objects.count()) == ({}, 1)
    workers.run_burst()
    assert (ledger.get_values("ran"), OutboxEntry.objects.count()) == (["survivor"], 0)


@pytest.mark.extended
@on_one_database
def test_a_running_worker_relays_once_redis_is_back(workers, ledger, redis_server):
    workers.start()
    redis_server.stop()
    with transaction.atomic():
        job = note.enqueue("late")
    redis_server.start()
    job.result(timeout=60)
    wait_until(lambda: not OutboxEntry.objects.exists())
    assert ledger.get_values("ran") == ["late"]


@on_one_database
def test_with_redis_down_an_enqueue_outside_a_transaction_raises(unpushed_job):
    with pytest.raises(StoreUnavailable, match="'redis'"):
        note.enqueue()


def test_an_uncommitted_job_can_be_read_cancelled_and_deleted():
    with transaction.atomic():
        kept, cancelled, deleted = enqueue_many([note.prepare(number) for number in range(3)])
        assert get_job(kept.id).args == [0]
        assert [cancelled.cancel(), cancelled.cancel(), cancelled.state] == [True, False, State.CANCELLED]
        assert control.delete(deleted.id)
        with pytest.raises(JobNotFound):
            deleted.refresh()
    assert get_redis_states() == {kept.id: "ready", cancelled.id: "cancelled"}
    relay_all_entries()
    assert (get_redis_states(), OutboxEntry.objects.count()) == ({kept.id: "ready", cancelled.id: "cancelled"}, 0)


@on_one_database
def test_an_uncommitted_job_can_be_retried():
    with transaction.atomic():
        ready, cancelled = note.enqueue(), note.enqueue()
        scheduled = note.using(run_after=timedelta(hours=1)).enqueue()
        cancelled.cancel()
        assert [job.retry() for job in (ready, cancelled, scheduled)] == [False, True, True]
        assert get_redis_states() == {}
    assert list(get_redis_states().values()) == ["ready"] * 3
    relay_all_entries()
    assert list(get_redis_states().values()) == ["ready"] * 3
    assert not OutboxEntry.objects.exists()


def test_an_unpushed_job_can_be_read_and_cancelled_while_redis_is_down(unpushed_job, redis_server):
    assert (get_job(unpushed_job.id).state, get_job(unpushed_job.id).args) == (State.READY, ["unpushed"])
    assert unpushed_job.cancel()
    assert unpushed_job.state == State.CANCELLED
    redis_server.start()
    relay_all_entries()
    assert get_redis_states() == {unpushed_job.id: "cancelled"}


@on_one_database
def test_an_unpushed_job_can_be_deleted(unpushed_job, redis_server):
    redis_server.start()
    assert control.delete(unpushed_job.id)
    assert (get_redis_states(), OutboxEntry.objects.count()) == ({}, 0)


@on_one_database
def test_a_cancel_is_not_undone_by_a_relay_that_had_already_read_the_row(unpushed_job, redis_server):
    rows = list(OutboxEntry.objects.all())
    redis_server.start()
    assert unpushed_job.cancel()
    get_client("redis").relay_entries(rows)
    relay_all_entries()
    assert (get_redis_states(), OutboxEntry.objects.count()) == ({unpushed_job.id: "cancelled"}, 0)


@on_one_database
def test_a_row_relayed_again_makes_no_second_job_even_after_the_first_was_deleted(unpushed_job, redis_server, advance):
    row = OutboxEntry.objects.get()
    redis_server.start()
    relay_all_entries()
    assert control.delete(unpushed_job.id)
    row.save()  # As if the relay had died before deleting it.
    advance(2 * RELAYED_ID_TTL_SECONDS)
    get_client("redis").prune_relayed_ids()
    relay_all_entries()
    assert get_redis_states() == {}
    get_client("redis").prune_relayed_ids()
    assert get_store("redis").list_relayed_ids(0) == []


@on_one_database
def test_a_delay_counts_from_the_enqueue_not_from_the_relay(redis_server, advance):
    redis_server.stop()
    with transaction.atomic():
        job = note.using(run_after=timedelta(hours=2)).enqueue()
    redis_server.start()
    advance(3600)
    relay_all_entries()
    assert abs(get_job(job.id).run_at - job.run_at) < timedelta(minutes=5)


@on_one_database
def test_without_the_outbox_a_failed_push_is_logged_and_does_not_raise(use_redis, redis_server, caplog):
    use_redis(OUTBOX=False)
    redis_server.stop()
    with transaction.atomic():
        note.enqueue()
    assert "1 committed job(s) may be lost" in caplog.text
    assert not OutboxEntry.objects.exists()
