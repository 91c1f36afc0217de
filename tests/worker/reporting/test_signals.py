"""Real workers send Django's task signals."""

from tests.support.marks import on_postgres_and_redis
from tests.testapp.factories import OrderFactory
from tests.testapp.tasks import aecho, echo, flaky
from tests.worker.atomic_tasks import write_and_perform
from tests.worker.cleanup_tasks import arun_sql, run_sql

STARTED = ["started", "RUNNING", None]
SUCCEEDED = ["finished", "SUCCESSFUL", None]
FAILED = ["finished", "FAILED", "TypeError"]


@on_postgres_and_redis
def test_receivers_get_each_start_and_the_final_result_and_may_use_the_orm(workers, ledger, settings, store):
    OrderFactory()
    expected = {
        echo.enqueue(1).id: [STARTED, SUCCEEDED],
        aecho.enqueue(1).id: [STARTED, SUCCEEDED],
        flaky.enqueue().id: [STARTED, STARTED, SUCCEEDED],
        run_sql.enqueue(7).id: [STARTED, FAILED],
        arun_sql.enqueue(7).id: [STARTED, FAILED],
    }
    if store.name != "redis":
        expected[write_and_perform.enqueue("nothing").id] = [STARTED, SUCCEEDED]
    apps = [*settings.INSTALLED_APPS, "tests.worker.receiving_app.ReceivingConfig"]
    workers.run_burst(settings={"INSTALLED_APPS": apps})
    assert {
        job: [entry.data["seen"] for entry in ledger.get_entries("signal", job=job)] for job in expected
    } == expected
    assert sorted(ledger.get_values("async receiver")) == sorted(expected)
    assert min(ledger.get_values("signal", "orders")) >= 1
