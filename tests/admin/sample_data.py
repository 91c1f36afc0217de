"""Creates jobs in every state without a worker process, and lists the admin pages that show them."""

from types import SimpleNamespace

from django_eddyq import control, enqueue_batch
from django_eddyq.conf import get_config
from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.testing import drain
from tests.admin.tasks import fail_permanently
from tests.testapp.tasks import echo, fail, noop


def claim_job(job, worker="worker-1", *, lease=True):
    """Claim the one ready job. Without a lease, its worker is lost."""
    store = get_store_for_queue("default")
    if lease:
        store.leases.renew_leases([WorkerInfo(worker, "web-1", 4242, tuple(get_config().queues), 8, 100)])
    assert len(store.claims.claim_jobs(ClaimRequest("default", 1, worker, 77)).rows) == 1
    return job


def create_sample():
    succeeded, failed = echo.enqueue("hello"), fail.enqueue("boom")
    batch = enqueue_batch([noop.prepare(), fail_permanently.prepare("no rows")], on_complete=noop.prepare())
    drain()
    running, cancelled, scheduled = claim_job(noop.enqueue()), noop.enqueue(), noop.using(run_after=3600).enqueue()
    cancelled.cancel()
    waiting = noop.using(after=[scheduled]).enqueue()
    ready = echo.using(group="tenant:1", tags=["eu"]).enqueue(1)
    control.set_limit("tenant:*", concurrency=2, rate="10/s")
    control.add_schedule("nightly", echo.prepare(1), cron="0 3 * * *")
    return SimpleNamespace(**locals())


def get_read_only_pages(sample):
    """Return the model whose view permission each read-only page requires, by path."""
    jobs = (sample.succeeded, sample.failed, sample.running, sample.waiting, sample.ready)
    return {
        **dict.fromkeys(["overview/", "overview/?span=day&queue=default", "job/", "job/failures/"], "job"),
        **{f"job/{job.id}/": "job" for job in jobs},
        **dict.fromkeys(["queue/", "group/", "rule/"], "rule"),
        **dict.fromkeys(["batch/", f"batch/{sample.batch.id}/"], "batch"),
        **dict.fromkeys(["schedule/", "schedule/name=nightly/"], "schedule"),
        "worker/": "worker",
    }


def list_form_pages(sample):
    """Return the path of each page with a form that makes a change."""
    return [
        "job/all/?action=delete&state=failed",
        "job/all/?action=retry",
        f"batch/{sample.batch.id}/all/?action=retry",
        "rule/add/",
        "rule/name=tenant_3A*/",
        "schedule/add/",
        "schedule/name=nightly/edit/",
        "schedule/name=nightly/delete/",
    ]


def take_snapshot():
    """Return all the state that the admin can change."""
    rules = control.rules()
    return (
        {job.id: job.state for job in control.summaries()},
        (rules.groups, rules.paused_groups, rules.paused_queues),
        [(row.name, row.paused, row.job, row.cron) for row in control.schedules()],
    )
