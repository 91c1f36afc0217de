"""Stores one of every kind of record. Each function returns a dict from a label to the id of a job."""

from datetime import timedelta

from django.db import transaction

from django_eddyq import Backoff, control, enqueue_batch, enqueue_many, get_job
from tests.upgrade.app import tasks
from tests.upgrade.app.values import VALUES

HOUR = timedelta(hours=1)


def get_ids(jobs):
    return {label: job.id for label, job in jobs.items()}


def store_rules_and_schedules():
    control.set_limit("capped:*", concurrency=1)
    control.set_limit("ordered:*", ordered=True)
    control.set_limit("throttled", rate="1/h", burst=1)
    control.pause("first")
    control.pause(group="paused")
    call = tasks.echo.using(tags=["scheduled"], priority=3).prepare(VALUES)
    control.add_schedule("cron", call, cron="30 8 1 1 *", timezone="America/New_York", catch_up="skip", overlap=False)
    control.add_schedule("paused", tasks.record_tick.prepare("paused"), every=1)
    control.pause(schedule="paused")
    control.add_schedule("interval", tasks.record_tick.prepare("interval"), every=1, catch_up="all")
    return {}


def enqueue_crashing_job():
    return get_ids({"succeeded after a crash": tasks.crash_once.enqueue("crash")})


def enqueue_jobs_for_released_worker():
    """Enqueue the jobs that the released worker finishes, postpones or is killed with."""
    described = tasks.echo.using(priority=7, tags=["eu", "é"], metadata={"values": VALUES}, group="tenant:é")
    jobs = {
        "succeeded": described.enqueue(VALUES, keyword=VALUES),
        "succeeded with keep": tasks.echo.using(keep=HOUR).enqueue("kept"),
        "succeeded after retries": tasks.succeed_on_attempt.enqueue(3),
        "succeeded with a unique key": tasks.echo.using(unique="free").enqueue("first"),
        "succeeded stream": tasks.stream_items.enqueue(VALUES),
        "succeeded atomic": tasks.pay.enqueue("before"),
        "succeeded in a rate": tasks.echo.using(group="throttled").enqueue("first"),
        "failed": tasks.raise_error.enqueue("Refused é"),
        "failed by timeout": tasks.sleep_for_an_hour.using(timeout=0.1).enqueue("timeout"),
        "cancelled by expiry": tasks.echo.using(expires=0.001, run_after=0.01).enqueue("expired"),
        "scheduled retry": tasks.succeed_on_attempt.using(backoff=HOUR).enqueue(2),
        "scheduled snooze": tasks.snooze_once.enqueue("snooze"),
        "scheduled snooze of a group": tasks.snooze_once.using(group="snoozed").enqueue("group", group=True),
        "scheduled retry in order": tasks.succeed_on_attempt.using(backoff=HOUR, group="ordered:1").enqueue(2),
        "running": tasks.wait_at_gate.using(unique="running").enqueue("running"),
        "running stream": tasks.stream_items.enqueue(["a", "b"], gate="running"),
        "running until cancelled": tasks.sleep_for_an_hour.enqueue("cancel"),
    }
    jobs["cancelled by its parent"] = tasks.echo.using(after=jobs["failed"]).enqueue("child")
    with transaction.atomic():
        jobs["succeeded through the outbox"] = tasks.echo.using(queue_name="on-redis").enqueue(VALUES)
    members = [tasks.echo.prepare(1), tasks.fail.prepare(), tasks.add_member.prepare()]
    jobs["succeeded callback"] = enqueue_batch(members, on_complete=tasks.count_members.prepare()).callback()
    members = [tasks.echo.prepare(1), tasks.fail.prepare(), tasks.wait_at_gate.prepare("running")]
    jobs["waiting callback of a started batch"] = enqueue_batch(
        members, on_complete=tasks.count_members.prepare()
    ).callback()
    return get_ids(jobs)


def enqueue_unstarted_jobs(job_ids):
    """Enqueue the jobs that no released worker sees. ``job_ids`` is what the functions above returned."""
    retried = tasks.raise_error.using(max_attempts=2)
    jobs = {
        "ready": tasks.echo.using(priority=-7, tags=["us"], metadata={"user": 1}).enqueue(VALUES, keyword=VALUES),
        "ready async": tasks.async_echo.enqueue("async"),
        "ready atomic": tasks.pay.enqueue("after"),
        "ready stream": tasks.stream_items.enqueue(VALUES),
        "ready chunk": tasks.double_each.enqueue(21),
        "ready with max_attempts": retried.using(backoff=0).enqueue("twice"),
        "ready with retry_on": retried.using(backoff=0, retry_on=KeyError).enqueue("once"),
        "ready with a fixed backoff": retried.using(backoff=1800).enqueue("fixed"),
        "ready with a Backoff": retried.using(backoff=Backoff(base=3600, jitter=0)).enqueue("exponential"),
        "ready with a backoff function": retried.using(backoff=tasks.get_two_hour_backoff).enqueue("function"),
        "ready with timeout": tasks.sleep_for_an_hour.using(timeout=0.1).enqueue("timeout"),
        "ready with expires": tasks.echo.using(expires=0.001).enqueue("expired"),
        "ready with keep": tasks.echo.using(keep=HOUR).enqueue("kept"),
        "ready in a paused queue": tasks.echo.using(queue_name="first").enqueue("queue"),
        "ready in a paused group": tasks.echo.using(group="paused").enqueue("group"),
        "ready in a snoozed group": tasks.echo.using(group="snoozed").enqueue("snoozed"),
        "ready in a spent rate": tasks.echo.using(group="throttled").enqueue("second"),
        "ready behind a retry": tasks.echo.using(group="ordered:1").enqueue("second"),
        "scheduled": tasks.echo.using(run_after=HOUR).enqueue("later"),
        "scheduled unique": tasks.unique_by_arguments.using(run_after=HOUR).enqueue(VALUES),
        "scheduled debounced": tasks.debounced.enqueue(1, "draft"),
        "cancelled": tasks.echo.enqueue("cancelled"),
    }
    jobs["cancelled"].cancel()
    get_job(job_ids["running until cancelled"]).cancel()
    capped = enqueue_many(tasks.record_run.using(group="capped:1").prepare("capped", 0.05) for _ in range(4))
    jobs |= {f"ready in a cap {index}": job for index, job in enumerate(capped)}
    jobs["waiting for jobs"] = tasks.read_parents.using(after=[job_ids["succeeded"], jobs["ready"]]).enqueue()
    jobs["waiting for a job that fails"] = tasks.read_parents.using(after=jobs["ready with retry_on"]).enqueue()
    for members_queue, callback_queue in [("default", "default"), ("on-database", "on-redis"), ("on-redis", "default")]:
        members = [tasks.echo.using(queue_name=members_queue).prepare(index) for index in range(3)]
        batch = enqueue_batch(members, on_complete=tasks.count_members.using(queue_name=callback_queue).prepare())
        jobs[f"waiting callback from {members_queue} to {callback_queue}"] = batch.callback()
    jobs["waiting for a batch"] = tasks.read_parents.using(after=enqueue_batch([tasks.echo.prepare(1)])).enqueue()
    return get_ids(jobs)


@transaction.atomic
def enqueue_outbox_jobs():
    """Enqueue jobs for Redis, which must be down so that they stay in the outbox."""
    echo = tasks.echo.using(queue_name="on-redis")
    jobs = {
        "ready in the outbox": echo.using(priority=5, tags=["eu"], metadata={"user": 2}, group="g").enqueue(VALUES),
        "ready in the outbox with max_attempts": tasks.raise_error.using(
            queue_name="on-redis", max_attempts=2, backoff=0
        ).enqueue("twice"),
        "scheduled in the outbox": echo.using(run_after=HOUR, unique="outbox").enqueue("later"),
        "cancelled in the outbox": echo.enqueue("cancelled"),
    }
    jobs["cancelled in the outbox"].cancel()
    child = tasks.read_parents.using(queue_name="on-redis", after=jobs["ready in the outbox"])
    jobs["waiting in the outbox"] = child.enqueue()
    callback = tasks.count_members.using(queue_name="on-redis").prepare()
    batch = enqueue_batch([echo.prepare(index) for index in range(3)], on_complete=callback)
    jobs["waiting callback in the outbox"] = batch.callback()
    return get_ids(jobs)
