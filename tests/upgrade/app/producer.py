"""Enqueues by task name, so that either version can be told to make the same calls."""

from contextlib import nullcontext

from django.db import transaction

from django_eddyq import control, enqueue_batch
from tests.upgrade.app import tasks


def enqueue(task_name, *args, in_transaction=False, **options):
    """Return the job's id. For a duplicate, that is the id of the job that has the key."""
    with transaction.atomic() if in_transaction else nullcontext():
        return getattr(tasks, task_name).using(**options).enqueue(*args).id


@transaction.atomic
def enqueue_batch_across_queues(member_queues, callback_queue):
    """Enqueue a batch with one member in each of ``member_queues``, and return its callback's id."""
    members = [tasks.echo.using(queue_name=queue).prepare(queue) for queue in member_queues]
    callback = tasks.count_members.using(queue_name=callback_queue).prepare()
    return enqueue_batch(members, on_complete=callback).callback().id


def add_schedule(name, every):
    control.add_schedule(name, tasks.record_tick.prepare(name), every=every, catch_up="all")


def run_schedule(name):
    return control.run_schedule(name).id
