"""Releasing the children of a job reads a number of rows proportional to their count, whatever the statistics."""

import pytest
from django.db import connection

from django_eddyq import control, enqueue_many
from django_eddyq.stores.batching import BATCH_SIZE
from tests.stores.database.sql import run_sql
from tests.support.jobs import claim_as_successes, get_default_store
from tests.testapp.tasks import noop

pytestmark = pytest.mark.stores("postgres")

CHILD_COUNT = 6 * BATCH_SIZE


def count_rows_read():
    run_sql("SELECT pg_stat_force_next_flush()")
    return (
        run_sql("SELECT sum(seq_tup_read) FROM pg_stat_user_tables")[0][0]
        + (run_sql("SELECT sum(idx_tup_read) FROM pg_stat_user_indexes")[0][0])
    )


def count_join_discards(plan):
    own_count = plan.get("Rows Removed by Join Filter", 0) * plan["Actual Loops"]
    return own_count + sum(map(count_join_discards, plan.get("Plans", ())))


def resolve_all_dependencies():
    while get_default_store().claims.promote_due_jobs(["default"]):
        pass


@pytest.mark.extended
@pytest.mark.parametrize("statistics", ["met", "empty", "current"])
def test_fan_out_is_linear(store, statistics):
    for table in ("eddyq_job", "eddyq_dependency"):
        run_sql(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
    if statistics == "met":
        enqueue_many([noop.using(after=noop.enqueue(), run_after=3600).prepare()] * 200)
        get_default_store().claims.complete_jobs(claim_as_successes(1))
        resolve_all_dependencies()
    if statistics != "current":
        run_sql("ANALYZE")
    enqueue_many([noop.using(after=noop.enqueue()).prepare()] * CHILD_COUNT)
    if statistics == "current":
        run_sql("ANALYZE")
    resolve_all_dependencies()
    get_default_store().claims.complete_jobs(claim_as_successes(1))

    discarded_counts = []

    def explain_select(execute, statement, params, many, context):
        # The table statistics do not count the rows that a join reads again from memory.
        if statement.startswith("SELECT") and "(SELECT" in statement:
            execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", params, many, context)
            discarded_counts.append(count_join_discards(context["cursor"].fetchone()[0][0]["Plan"]))
        return execute(statement, params, many, context)

    before = count_rows_read()
    with connection.execute_wrapper(explain_select):
        resolve_all_dependencies()
    rows_per_child = (count_rows_read() - before + sum(discarded_counts)) / CHILD_COUNT

    assert rows_per_child < 30
    assert control.stats()["default"].ready == CHILD_COUNT
