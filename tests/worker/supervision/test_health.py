"""A worker that cannot make progress says so in `health()`, until it can again."""

import pytest
from django.db import connection

from django_eddyq import control
from tests.support.waiting import wait_until
from tests.worker import process_tasks as tasks
from tests.worker.process_tasks import get_error_names, wait_for_job_state

FILL_DISK = """
CREATE FUNCTION refuse_write() RETURNS trigger LANGUAGE plpgsql AS
$$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;
CREATE TRIGGER refuse_write BEFORE UPDATE ON eddyq_job FOR EACH ROW EXECUTE FUNCTION refuse_write()
"""


def wait_for_reason(code):
    return wait_until(lambda: next((reason for reason in control.health().reasons if reason.code == code), None))


@pytest.mark.stores("postgres")
def test_store_that_answers_reads_but_refuses_writes_is_reported(workers, configure):
    configure(LEASE=5)
    workers.start()
    with connection.cursor() as cursor:
        cursor.execute(FILL_DISK)
        job = tasks.noop.enqueue()
        reason = wait_for_reason("store_error")
        cursor.execute("DROP TRIGGER refuse_write ON eddyq_job")
    assert (reason.status, reason.subject) == ("unhealthy", "database")
    assert "No space left on device" in reason.message
    assert get_error_names(wait_for_job_state(job, "succeeded")) == []
    wait_until(lambda: control.health().status == "healthy")


@pytest.mark.stores("postgres")
def test_process_whose_task_holds_the_gil_for_a_lease_is_reported(workers, configure):
    configure(LEASE=2)
    workers.start()
    tasks.hold_gil.enqueue("job")
    assert wait_for_reason("process_unresponsive").subject == control.workers()[0].id
