"""An application transaction delays only the jobs and batches whose rows it has changed."""

from contextlib import ExitStack

import pytest

from django_eddyq import Workers, control, enqueue_batch, enqueue_many
from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.jobs import State
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.pruning import prune_in_batches
from django_eddyq.testing import drain
from django_eddyq.worker.maintenance import rescue
from django_eddyq.worker.maintenance.monitored_worker import WorkerExit
from tests.stores.database.lock_tasks import cancel_and_wait, create_order, fail_with
from tests.stores.database.sql import run_sql
from tests.support.batches import DAY, call_in_thread, drain_and_prune, find_remaining_data, refresh_handle
from tests.support.jobs import (
    STORE_UNAVAILABLE_MESSAGE,
    claim_as_successes,
    enqueue_noop_jobs,
    get_default_store,
    get_job_record,
    wait_for_stored_state,
)
from tests.support.manual_worker import ManualWorker
from tests.support.waiting import wait_until
from tests.testapp.batch_tasks import get_batch_counts, refuse, summarise
from tests.testapp.tasks import echo, gated, noop

# SQLite has one write lock for the whole database.
pytestmark = pytest.mark.stores("postgres", "mariadb")

scheduled = echo.using(run_after=30 * DAY)


def assert_other_jobs_finish():
    assert echo.enqueue(1).result(20) == 1
    wait_for_stored_state(refuse.enqueue(), "failed", 20)


@pytest.mark.extended
@pytest.mark.parametrize("state", ["succeeded", "failed"])
def test_the_outcome_of_a_locked_job_is_stored_later_and_outlives_its_worker(workers, ledger, open_transaction, state):
    job = gated.enqueue() if state == "succeeded" else fail_with.enqueue("boom")
    worker = workers.start()
    ledger.wait_for_entries("started")

    with open_transaction(job.cancel, commit=False):
        ledger.open_gate()
        assert_other_jobs_finish()
        assert worker.stop() == 0
        assert get_job_record(job).state == "running"

    workers.run_burst()
    record = get_job_record(job)
    assert (record.state, record.attempts, record.losses, ledger.count_entries("started")) == (state, 1, 0, 1)
    assert STORE_UNAVAILABLE_MESSAGE not in worker.output


@pytest.mark.parametrize("member", [gated, create_order], ids=["plain", "atomic"])
def test_members_finish_while_their_batch_is_locked(ledger, open_transaction, member):
    batch = enqueue_batch([member.prepare()] * 3 + [scheduled.prepare(1)], on_complete=summarise.prepare())
    last, *members = batch.jobs()
    with Workers(threads=2):
        with open_transaction(last.cancel):
            ledger.open_gate()
            for job in members:
                job.result(20)
            assert_other_jobs_finish()
            assert batch.callback().state == "waiting"
        assert batch.callback().result(20) == [4, 3, 0, 1]
    assert ledger.count_entries("started") == 3


def test_a_long_atomic_task_that_has_locked_a_batch_delays_only_that_batch(ledger, store):
    batch = enqueue_batch([gated.prepare(), scheduled.prepare(1)], on_complete=summarise.prepare())
    cancel_and_wait.enqueue(next(batch.jobs()).id)
    with Workers(threads=3):
        ledger.wait_for_entries("cancelled")
        ledger.open_gate()
        ledger.wait_for_entries("finished")
        assert_other_jobs_finish()
        ledger.open_gate("commit")
        assert batch.callback().result(20) == [2, 1, 0, 1]


def test_a_locked_callback_is_released_after_the_rollback(store, open_transaction):
    batch = enqueue_batch([echo.prepare(1)], on_complete=summarise.prepare())
    with open_transaction(batch.callback().cancel, commit=False):
        other = echo.enqueue(2)
        assert call_in_thread(drain)[1:] == [other]
    assert drain() == [batch.callback()]
    assert get_batch_counts(refresh_handle(batch)) == [1, 1, 0, 0]
    assert (drain_and_prune(elapsed_seconds=8 * DAY), find_remaining_data(store)) == (3, [])


@pytest.mark.parametrize("action", ["cancel", "delete"])
@pytest.mark.parametrize("parent_task", [echo, fail_with], ids=["succeeds", "fails"])
def test_a_locked_child_does_not_delay_its_siblings(ledger, open_transaction, action, parent_task):
    ledger.open_gate()
    parent = parent_task.using(run_after=DAY).enqueue("value")
    batch = enqueue_batch([noop.using(after=parent).prepare()] * 2)
    locked, sibling = batch.jobs()
    drain()
    expected = "succeeded" if parent_task is echo else "cancelled"

    with open_transaction(lambda: control.steer(action, locked.id), commit=False):
        drain(advance=2 * DAY)
        assert (refresh_handle(sibling).state, refresh_handle(locked).state) == (expected, "waiting")
    drain()
    assert (refresh_handle(locked).state, refresh_handle(batch).is_finished) == (expected, True)


def test_an_uncommitted_child_does_not_delay_a_committed_one(open_transaction):
    parent = echo.using(run_after=DAY).enqueue(1)
    child = noop.using(after=parent).enqueue()
    drain()
    with open_transaction(noop.using(after=parent).enqueue) as uncommitted:
        assert drain(advance=2 * DAY) == [parent, child]
    assert drain() == [uncommitted]


def test_a_full_page_of_children_of_a_locked_parent_does_not_delay_other_children(open_transaction):
    parent = scheduled.enqueue(1)
    enqueue_many([noop.using(after=parent).prepare()] * BATCH_SIZE)
    child = noop.using(after=echo.enqueue(1)).enqueue()
    with open_transaction(parent.cancel, commit=False), Workers():
        child.result(20)


def test_rescue_does_not_wait_for_a_locked_job(open_transaction):
    locked, other = enqueue_noop_jobs(2)
    claim_as_successes(2)
    store = get_default_store()
    with open_transaction(lambda: control.cancel(locked), commit=False):
        for _ in range(2):
            call_in_thread(lambda: rescue.rescue_lost_jobs(store, store.get_time()))
        assert [job.state for job in store.jobs.get([other])] == ["ready"]
    store.claims.promote_due_jobs(["default"])
    assert [(job.state, job.losses) for job in store.jobs.get([locked, other])] == [("ready", 1)] * 2


def test_a_loss_is_recorded_if_the_job_is_unlocked_while_its_worker_is_being_cleaned_up(open_transaction, monkeypatch):
    (job_id,), store = enqueue_noop_jobs(1), get_default_store()
    claim_as_successes(1)
    (job,) = store.claims.list_running_jobs()
    with ExitStack() as lock:
        lock.enter_context(open_transaction(lambda: control.cancel(job_id), commit=False))
        monkeypatch.setattr(rescue, "report_transition", lambda job, outcome: lock.close())
        rescue.recover_exited_worker_jobs(
            store, WorkerExit(job.worker, lost_keys={(job.id, job.claim)}, has_crashed=True)
        )
    store.claims.promote_due_jobs(["default"])
    assert [(job.state, job.losses) for job in store.jobs.get([job_id])] == [("ready", 1)]


def test_the_first_deferred_outcome_of_a_claim_wins_and_a_stale_one_is_refused(open_transaction):
    (job_id,), store = enqueue_noop_jobs(1), get_default_store()
    (success,) = claim_as_successes(1)
    with open_transaction(lambda: control.cancel(job_id), commit=False):
        assert call_in_thread(lambda: store.claims.complete_jobs([(job_id, success[1] + 1, *success[2:])])) == 0
        assert store.claims.complete_jobs([success]) == 1
        store.claims.apply_transitions([StateTransition(*success[:2], "default", State.READY)])
    store.claims.promote_due_jobs(["default"])
    assert [job.state for job in store.jobs.get([job_id])] == ["succeeded"]
    assert store.claims.poll_queues(["default"]).next_due_delay is None


def test_cancelling_a_job_of_a_parked_group_does_not_block_claims(monkeypatch, open_transaction):
    manual_worker = ManualWorker(monkeypatch)
    control.set_limit("group", rate=1 / 1000)
    manual_worker.enqueue_jobs("group", 3)
    (delayed,) = manual_worker.enqueue_jobs("group", delay=DAY * 10**6)
    assert len(manual_worker.start_jobs()) == 1
    with open_transaction(lambda: control.cancel(delayed)):
        manual_worker.advance_clock(1001)
        assert len(call_in_thread(manual_worker.start_jobs)) == 1


def test_pruning_skips_a_locked_job_and_batch(store, open_transaction):
    batch = enqueue_batch([refuse.prepare()])
    enqueue_many([noop.prepare()] * 3)
    drain(advance=8 * DAY)
    with open_transaction(lambda: (batch.retry_failed(), noop.enqueue()), commit=False):
        assert call_in_thread(lambda: sum(prune_in_batches(get_default_store()))) == 3
    assert (drain_and_prune(), find_remaining_data(store)) == (1, [])


@pytest.mark.stores("mariadb")
@pytest.mark.parametrize("condition", ["unique_key > ''", "unique_key IS NULL"], ids=["entry", "gap"])
def test_a_lock_on_the_index_of_keys_delays_only_keyed_jobs(open_transaction, condition):
    keyed, plain = noop.using(unique="key").enqueue(), noop.enqueue()
    successes, store = claim_as_successes(2), get_default_store()

    def lock_index():
        # As an enqueue of an adjacent key does. Only the index is read, so no row is locked.
        run_sql("COMMIT")
        run_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        run_sql(f"SELECT id FROM eddyq_job FORCE INDEX (eddyq_job_unique) WHERE {condition} LOCK IN SHARE MODE")

    with open_transaction(lock_index):
        assert call_in_thread(lambda: store.claims.complete_jobs(successes)) == 2
        assert (get_job_record(keyed).state, get_job_record(plain).state) == ("running", "succeeded")
    wait_until(lambda: store.claims.promote_due_jobs(["default"]))
    assert get_job_record(keyed).state == "succeeded"
