"""Exception classes that have moved since a release are stored under their released paths."""

import pytest
from django.utils.module_loading import import_string

from django_eddyq import JobNotFound, control, task
from django_eddyq.domain import history
from django_eddyq.domain.class_paths import CURRENT_PATHS_BY_STORED_PATH
from django_eddyq.domain.retry import RetryPolicy
from django_eddyq.testing import drain
from tests.testapp.tasks import fail

RELEASED_PATH = "django_eddyq.tasks.framework.JobNotFound"
RELEASED_HISTORY = f'{RELEASED_PATH}\tmissing\n[[1,"w1",2,3,"{RELEASED_PATH}","missing",""]]'
CURRENT_PATH = history.get_class_path(JobNotFound)


@task(max_attempts=1)
def raise_job_not_found():
    raise JobNotFound("missing")


@pytest.mark.parametrize("current_path", CURRENT_PATHS_BY_STORED_PATH.values())
def test_every_current_path_is_where_its_class_is_defined(current_path):
    assert history.get_class_path(import_string(current_path)) == current_path


def test_a_released_history_is_read_with_current_paths_and_written_back_unchanged():
    records = history.parse_history(RELEASED_HISTORY)
    assert records[0].exception_class_path == CURRENT_PATH
    assert history.get_latest_error(RELEASED_HISTORY) == (CURRENT_PATH, "missing")
    assert history.serialize_history(records) == RELEASED_HISTORY


def test_a_released_retry_on_option_matches_the_moved_class():
    assert RetryPolicy(retry_on=(RELEASED_PATH,)).get_retry_delay(JobNotFound(), 1) is not None


def test_a_job_that_raised_a_moved_class_is_found_by_either_path(store):
    job = raise_job_not_found.enqueue()
    fail.using(max_attempts=1).enqueue()
    drain()
    job.refresh()

    assert job.record.history.startswith(f"{RELEASED_PATH}\t")
    assert job.errors[0].exception_class is JobNotFound
    for error in (JobNotFound, CURRENT_PATH, RELEASED_PATH):
        assert [match.id for match in control.jobs(error=error)] == [job.id]
    assert CURRENT_PATH in [failure.error for failure in control.failures()]
