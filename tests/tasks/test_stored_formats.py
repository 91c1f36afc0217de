"""Values that outlive a process must not depend on this package's internal names."""

import json
import pickle
import pickletools

import pytest

from django_eddyq import InvalidTask, JobNotFound, get_job, task
from django_eddyq.domain.cron import Recurrence
from django_eddyq.tasks.schedules.declarations import ScheduleDefinition
from django_eddyq.tasks.schedules.table import compute_release_id
from django_eddyq.testing import drain
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo


@task(max_attempts=2, backoff=0)
def raise_error(class_name):
    raise {"InvalidTask": InvalidTask, "JobNotFound": JobNotFound}[class_name]


@on_sqlite_only
@pytest.mark.parametrize("error_class", [InvalidTask, JobNotFound])
def test_retry_on_stores_and_matches_the_class_paths_of_the_first_release(store, error_class):
    retrying = raise_error.using(retry_on=error_class)
    jobs = {class_name: retrying.enqueue(class_name) for class_name in ("InvalidTask", "JobNotFound")}
    drain()
    for class_name, job in jobs.items():
        assert json.loads(job.record.options)["retry_on"] == [f"django_eddyq.tasks.framework.{error_class.__name__}"]
        assert get_job(job.id).attempts == (2 if class_name == error_class.__name__ else 1)


def test_release_id_equals_that_of_the_first_release():
    declared = {
        "né'e": ScheduleDefinition("né'e", "shop.b", '[{"queue": "q"}]', Recurrence("", "UTC", 5, "all"), False),
        "daily": ScheduleDefinition("daily", "shop.a", "[]", Recurrence("0 3 * * *", "Europe/Paris"), True),
    }
    assert compute_release_id(declared) == "465f0d3cf7a4fcf1a2363aeefe8ad9ec"


@pytest.mark.stores("sqlite", "memory")
def test_pickles_refer_only_to_public_paths(store):
    urgent = echo.using(priority=9)
    call = urgent.prepare(1)
    job = urgent.enqueue(1)
    drain()
    job.refresh()
    data = pickle.dumps((urgent, call, job))
    strings = {argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str)}
    assert {text for text in strings if text.startswith("django_eddyq")} == {"django_eddyq"}

    loaded_task, loaded_call, loaded_job = pickle.loads(data)
    assert loaded_task == loaded_call.task == urgent
    assert (loaded_call.attributes, loaded_call.args) == (call.attributes, [1])
    assert (loaded_job.record, loaded_job.return_value) == (job.record, 1)


@on_sqlite_only
def test_a_pickled_task_loads_in_a_process_that_has_imported_no_task(workers):
    data = pickle.dumps(echo.using(priority=9))
    script = (
        "import django, pickle; django.setup()\n"
        f"task = pickle.loads({data!r})\n"
        "assert (task.priority, type(task.get_backend()).__name__) == (9, 'TaskBackend')"
    )
    process = workers.start_python("-c", script)
    assert process.wait() == 0, process.format_report()
