"""atomic=True holds only on the database store, so a task that asks for it elsewhere is refused."""

import pytest

from django_eddyq import InvalidTask, JobFailed, task
from django_eddyq.testing import drain
from tests.testapp.models import Order
from tests.worker.atomic_tasks import write_and_perform

pytestmark = pytest.mark.stores("redis", "memory")

MODULE = """
from django_eddyq import task

@task(atomic=True, queue_name={!r})
def charge():
    return "charged"
"""


def undecorated_function():
    pass


@pytest.fixture(autouse=True)
def configure_payments_queue(store, configure):
    configure(QUEUES={"payments": {"STORE": "database"}})


def test_declaring_an_atomic_task_on_another_store_is_refused():
    with pytest.raises(InvalidTask, match="atomic=True needs a queue on the database store, not 'default'"):
        task(atomic=True)(undecorated_function)


def test_sending_one_job_to_another_store_is_refused(ledger):
    database_task = write_and_perform.using(queue_name="payments")
    with pytest.raises(InvalidTask, match="database store"):
        database_task.using(queue_name="default")
    database_task.enqueue("nothing")
    assert ([job.state for job in drain()], Order.objects.count()) == (["succeeded"], 1)


def test_a_job_that_is_in_another_store_anyway_fails_without_running(ledger):
    # It was declared while its queue was on the database.
    job = write_and_perform.enqueue("nothing")
    drain()
    with pytest.raises(JobFailed, match="database store"):
        job.result(0)
    assert not Order.objects.exists()


def test_an_atomic_tasks_module_loads_only_if_its_queue_is_on_the_database(workers, tmp_path):
    for queue in ("default", "payments"):
        (tmp_path / f"on_{queue}.py").write_text(MODULE.format(queue))
    script = "import on_{0}, django_eddyq.testing as t; on_{0}.charge.enqueue(); print(t.drain()[0].result())"
    refused, loaded = (
        workers.start_command("shell", "-c", script.format(queue), env={"PYTHONPATH": tmp_path})
        for queue in ("default", "payments")
    )
    assert (refused.wait(), loaded.wait()) == (1, 0)
    assert "on_default.charge: atomic=True needs a queue on the database store" in refused.output
    assert "charged" in loaded.output
