"""Failures are grouped by their real cause, and filters follow a renamed task."""

import pytest

from django_eddyq import Fail, JobFailed, Retry, control, task
from django_eddyq.testing import drain, enqueued
from tests.contract.test_names import enqueue_by_task_name
from tests.testapp.tasks import noop


@task(max_attempts=2, backoff=0)
def call_gateway(chaining):
    try:
        raise ConnectionError("The gateway is down.")
    except ConnectionError as error:
        if chaining == "implicit":
            raise Retry("Trying again.")  # noqa: B904
        raise Retry("Trying again.") from (error if chaining == "explicit" else None)


@task(name="billing.refund", aliases=["billing.repay", "billing.tasks.refund"])
def refund():
    raise Fail("Declined.")


def test_failures_are_grouped_by_the_exception_that_caused_a_retry(store):
    job, *_ = [call_gateway.enqueue(chaining) for chaining in ("explicit", "implicit", "suppressed")]
    drain()
    assert [(group.error, group.count) for group in control.failures()] == [
        ("builtins.ConnectionError", 2),
        ("django_eddyq.domain.errors.Retry", 1),
    ]
    assert len(control.jobs(error=ConnectionError)) == 2
    with pytest.raises(JobFailed, match="ConnectionError: The gateway is down.") as raised:
        job.result(0)
    assert raised.value.traceback.endswith("Retry: Trying again.\n")


def test_filters_match_the_jobs_stored_under_a_tasks_aliases(store):
    jobs = [enqueue_by_task_name("billing.repay"), enqueue_by_task_name("billing.tasks.refund"), refund.enqueue()]
    noop.enqueue()
    assert enqueued(refund) == jobs
    for task_filter in (refund, "billing.refund"):
        assert set(control.jobs(task=task_filter)) == set(jobs)
        assert control.count(task=task_filter, state="ready").number == 3
    assert list(control.jobs(task="billing.repay")) == jobs[:1]

    drain()
    assert [(group.task, group.count) for group in control.failures()] == [("billing.refund", 3)]
    assert control.retry_all(task=refund, state="failed") == 3
