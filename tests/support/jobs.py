"""Enqueues, claims and reads jobs directly on the store of the default queue."""

from django_eddyq import get_job
from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.domain.jobs import JobAttributes
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.worker.fetching.claim_requests import create_token
from tests.support.waiting import wait_until

STORE_UNAVAILABLE_MESSAGE = "is unavailable"
STORE_RECOVERED_MESSAGE = "is back after"


def get_default_store():
    return get_store_for_queue("default")


def wait_for_stored_state(job, state, timeout=30):
    """Return the job as stored, once it is in ``state``."""
    __tracebackhide__ = True
    wait_until(lambda: get_job(job.id).state == state, timeout, message=f"job {job.id} to be {state}")
    return get_job_record(job)


def get_job_record(job):
    (record,) = get_default_store().jobs.get([job.id])
    return record


def enqueue_noop_jobs(count, queue="default", **attributes):
    return (
        get_default_store()
        .jobs.enqueue([(JobAttributes(queue, "tests.testapp.tasks.noop", **attributes), "[]")] * count)
        .ids
    )


def claim_as_successes(limit, queue="default"):
    """Claim jobs, and return their successes, for `complete_jobs`."""
    request = ClaimRequest(queue, limit, "worker", create_token())
    claimed = get_default_store().claims.claim_jobs(request)
    return [(row[0], request.token, claimed.now, claimed.now, "null") for row in claimed.rows]
