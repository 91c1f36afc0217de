"""Reads what is stored, as plain values that can be compared between versions."""

from itertools import islice

from django_eddyq import JobNotFound, control, get_batch, get_job
from tests.upgrade.app import tasks
from tests.upgrade.app.models import Payment

STATES = ("scheduled", "waiting", "ready", "running", "succeeded", "failed", "cancelled")


def read_attributes(value, names):
    return {name: getattr(value, name) for name in names.split()}


def get_state(job_id):
    """Return the job's state, or None if there is no such job."""
    try:
        return str(get_job(job_id).state)
    except JobNotFound:
        return None


def read_job(job_id):
    job = get_job(job_id)
    return {
        **read_attributes(job, "id task_name queue_name priority group args kwargs tags metadata batch_id attempts"),
        **read_attributes(job, "worker_ids enqueued_at run_at started_at last_attempted_at finished_at"),
        "state": str(job.state),
        "status": str(job.status),
        "return_value": job.return_value if job.state == "succeeded" else None,
        "progress": job.progress and read_attributes(job.progress, "done total message"),
        "errors": [read_attributes(error, "exception_class_path traceback") for error in job.errors],
        "history": [
            read_attributes(entry, "attempt worker started_at finished_at exception_class_path message traceback")
            for entry in job.history
        ],
    }


def read_stream(job_id, item_count):
    return list(islice(get_job(job_id).stream(timeout=60), item_count))


def read_batch(batch_id):
    batch = get_batch(batch_id)
    return {
        **read_attributes(batch, "store total succeeded failed cancelled pending is_finished created_at finished_at"),
        "callback": batch.callback() and batch.callback().id,
        "members": [job.id for job in batch.jobs()],
    }


def list_job_ids(**filters):
    job_ids, cursor = [], None
    while True:
        page = control.jobs(cursor=cursor, **filters)
        job_ids += [job.id for job in page]
        if (cursor := page.cursor) is None:
            return job_ids


def list_payments():
    return sorted(Payment.objects.values_list("label", flat=True))


def read_totals():
    return {queue: read_attributes(totals, "succeeded failed retried") for queue, totals in control.totals().items()}


def read_everything(job_ids):
    """Read all that is stored. ``job_ids`` adds the jobs that no listing has, because they are in the outbox."""
    jobs = {job_id: read_job(job_id) for job_id in {*job_ids, *list_job_ids()}}
    filters = [{"state": state} for state in STATES]
    filters += [{"tag": "eu"}, {"group": "tenant:é"}, {"queue": "first"}, {"task": tasks.async_echo}]
    filters += [{"error": ConnectionError}]
    rules = control.rules()
    return {
        "jobs": jobs,
        "listings": [list_job_ids(**job_filter) for job_filter in filters],
        "batches": {batch.id: read_batch(batch.id) for batch in control.batches()},
        "stats": {queue: read_attributes(stats, " ".join(STATES)) for queue, stats in control.stats().items()},
        "totals": read_totals(),
        "failures": sorted((group.task, group.error, group.count) for group in control.failures()),
        "schedules": [read_attributes(row, "name task paused error next_at last_at") for row in control.schedules()],
        "limits": {
            group: read_attributes(rules.of_group(group), "concurrency rate burst ordered")
            for group in ("capped:1", "ordered:1", "throttled")
        },
    }
