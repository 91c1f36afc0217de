"""The work of a statement does not grow with the table. Measured in buffers read, which load cannot change."""

from contextlib import contextmanager

import psycopg
import pytest

from django_eddyq.domain.claims import ClaimRequest, StateTransition
from django_eddyq.domain.jobs import State
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.database.postgresql import operations
from django_eddyq.stores.pruning import prune_in_batches
from tests.stores.database.sql import run_sql
from tests.support.jobs import claim_as_successes, enqueue_noop_jobs, get_default_store

pytestmark = pytest.mark.stores("postgres")

ROW_COUNT = 30_000
MAX_BUFFERS = 250  # Reading ROW_COUNT rows takes over 1,000.
HOUR_MICROS = 3600 * 10**6


@pytest.fixture(autouse=True)
def _disable_autovacuum(store):
    run_sql("ALTER TABLE eddyq_job SET (autovacuum_enabled = false)")


def insert_rows(state, count=ROW_COUNT, offset=0):
    base_time = get_default_store().get_time() + offset
    run_sql(
        "INSERT INTO eddyq_job (enqueued_at, run_at, finished_at, state, queue, task, payload) "
        "SELECT %s, %s + n, %s::bigint + n, %s, 'default', 'task', repeat('x', 200) FROM generate_series(1, %s) AS n",
        [base_time, base_time, base_time if state == "succeeded" else None, state, count],
    )


def count_buffer_reads():
    run_sql("SELECT pg_stat_force_next_flush()")
    return run_sql(
        "SELECT heap_blks_read + heap_blks_hit + idx_blks_read + idx_blks_hit "
        "FROM pg_statio_user_tables WHERE relname = 'eddyq_job'"
    )[0][0]


@contextmanager
def measure_buffer_reads(costs, name):
    before = count_buffer_reads()
    yield
    costs[name] = count_buffer_reads() - before


def find_costly_operations():
    """Return the buffer count of each worker operation that reads more than MAX_BUFFERS."""
    store, costs = get_default_store(), {}
    with measure_buffer_reads(costs, "poll"):
        assert store.claims.poll_queues(["default", "empty"]).ready_queues == ["default"]
    with measure_buffer_reads(costs, "promote"):
        store.claims.promote_due_jobs(["default"])
    with measure_buffer_reads(costs, "preview"):
        assert all(
            store.claims.preview_tasks(ClaimRequest("default", 5, "worker", 1, lifo=lifo)) for lifo in (False, True)
        )
    with measure_buffer_reads(costs, "claim"):
        first, *rest = claim_as_successes(5)
    with measure_buffer_reads(costs, "list running"):
        assert (
            len(store.claims.list_running_jobs(claims=[first[1]]))
            == len(store.claims.list_running_jobs(orphaned=True))
            == 5
        )
        assert len(store.claims.list_running_jobs()) == len(store.claims.list_running_jobs(queues=["default"])) == 5
    with measure_buffer_reads(costs, "complete"):
        assert store.claims.complete_jobs(rest) == 4
    with measure_buffer_reads(costs, "transition"):
        assert store.claims.apply_transitions([StateTransition(*first[:2], "default", State.FAILED)]) == 1
    with measure_buffer_reads(costs, "prune"):
        assert sum(prune_in_batches(store)) == 0
    assert costs["claim"] > 0
    return {name: cost for name, cost in costs.items() if cost > MAX_BUFFERS}


@pytest.mark.parametrize("analysed", ["never", "empty", "small", "full"])
def test_history_and_backlog_slow_nothing_whenever_the_table_was_analysed(analysed):
    if analysed == "small":
        insert_rows("ready", 20)
    if analysed in {"empty", "small"}:
        run_sql("VACUUM ANALYZE eddyq_job")
    insert_rows("succeeded", offset=-HOUR_MICROS)
    insert_rows("scheduled", offset=HOUR_MICROS)
    insert_rows("ready", offset=-HOUR_MICROS)
    if analysed == "full":
        run_sql("ANALYZE eddyq_job")

    assert find_costly_operations() == {}


@pytest.mark.parametrize("analysed", ["empty", "full"])
def test_a_batch_of_pruning_reads_no_more_for_a_longer_history(analysed):
    run_sql("VACUUM ANALYZE eddyq_job")
    insert_rows("succeeded", 3 * ROW_COUNT, offset=-48 * HOUR_MICROS)
    if analysed == "full":
        run_sql("ANALYZE eddyq_job")

    def count_rows_read():
        run_sql("SELECT pg_stat_force_next_flush()")
        return run_sql("SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'eddyq_job'")[0][0]

    before = count_rows_read()
    assert next(filter(None, prune_in_batches(get_default_store()))) == BATCH_SIZE
    assert count_rows_read() - before < 5 * BATCH_SIZE


@pytest.fixture
def old_snapshot(store):
    with psycopg.connect(store.get_url(), application_name="nightly-report") as session:
        session.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        session.execute("SELECT count(*) FROM eddyq_job")
        yield session


@pytest.fixture
def dead_rows(old_snapshot):
    """Fill the head of the ready index with dead entries, which the snapshot prevents vacuum from removing."""
    insert_rows("ready", 3 * ROW_COUNT, offset=-HOUR_MICROS)
    run_sql("UPDATE eddyq_job SET state = 'succeeded', finished_at = run_at")
    enqueue_noop_jobs(1000)


@pytest.mark.usefixtures("dead_rows")
def test_claims_skip_the_dead_rows_that_an_old_snapshot_keeps():
    costs = {}
    for iteration in range(20):
        with measure_buffer_reads(costs, iteration):
            assert len(claim_as_successes(5)) == 5

    assert costs[0] > 4 * MAX_BUFFERS
    assert sorted(costs.values())[10] < MAX_BUFFERS


@pytest.mark.extended
@pytest.mark.usefixtures("dead_rows")
def test_skipping_dead_rows_misses_neither_an_urgent_job_nor_a_requeued_one():
    requeued, *_ = claim_as_successes(5)
    claim_as_successes(5)
    get_default_store().claims.apply_transitions([StateTransition(*requeued[:2], "default", State.READY)])
    (urgent,) = enqueue_noop_jobs(1, priority=1)

    claimed = [success[0] for _ in range(15) for success in claim_as_successes(100)]

    assert claimed[0] == urgent
    assert requeued[0] in claimed
    assert len(claimed) == len(set(claimed)) == 992


def test_warnings_name_an_old_transaction_until_it_ends(old_snapshot, monkeypatch):
    assert get_default_store().stats.list_server_warnings() == []
    monkeypatch.setattr(operations, "OLD_TRANSACTION_SECONDS", 0)

    (warning,) = get_default_store().stats.list_server_warnings()

    assert f"pid {old_snapshot.info.backend_pid}" in warning
    assert "nightly-report" in warning
    old_snapshot.rollback()
    assert get_default_store().stats.list_server_warnings() == []


@pytest.mark.usefixtures("dead_rows")
def test_a_claim_is_never_empty_while_a_job_is_ready():
    (less_urgent,) = enqueue_noop_jobs(1, priority=-1)
    assert len(claim_as_successes(1000)) == 1000

    assert [success[0] for success in claim_as_successes(5)] == [less_urgent]
