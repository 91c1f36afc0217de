import pickle

import pytest
from asgiref.sync import async_to_sync

from django_eddyq import JobCancelled, JobFailed, Retry, aget_job, get_job
from django_eddyq.testing import drain
from tests.contract import tasks
from tests.testapp.tasks import echo, fail


@pytest.mark.parametrize("wait", [lambda job: job.result, lambda job: async_to_sync(job.aresult)], ids=["def", "async"])
def test_result_gives_the_value_or_says_why_not(store, wait):
    good, bad, later = echo.enqueue(1), fail.enqueue("why"), echo.using(run_after=3600).enqueue(2)
    drain()
    assert wait(good)() == 1
    with pytest.raises(JobFailed, match="builtins.ValueError: why") as failure:
        wait(bad)()
    assert pickle.loads(pickle.dumps(failure.value)).job_id == bad.id
    with pytest.raises(TimeoutError, match=f"{later.id} has not finished after 0.01 s. It is still scheduled"):
        wait(later)(0.01)
    later.cancel()
    with pytest.raises(JobCancelled):
        wait(later)()


def test_handles_of_one_job_are_equal_however_old(store):
    job, other = echo.enqueue(1), echo.enqueue(1)
    drain()
    assert {job, get_job(job.id), async_to_sync(aget_job)(job.id), pickle.loads(pickle.dumps(job))} == {job}
    assert job != other


def test_a_cancelled_job_is_djangos_failed_and_its_last_error_says_so(store):
    job = tasks.ask.enqueue("retry", after=3600)
    drain()
    assert job.cancel()
    assert (job.state, job.status, job.is_finished) == ("cancelled", "FAILED", True)
    assert [error.exception_class for error in job.errors] == [Retry, JobCancelled]


def test_async_callers_can_cancel_retry_and_refresh(store):
    job = echo.enqueue(1)
    assert async_to_sync(job.acancel)() and async_to_sync(job.aretry)()
    drain()
    async_to_sync(job.arefresh)()
    assert job.return_value == 1
