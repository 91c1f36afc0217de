"""Separate, because a project whose queues are on Redis cannot import an atomic task."""

from django_eddyq import task
from tests.contrib.tenants.tasks import get_notes, get_schema


@task(atomic=True, max_attempts=1)
def write_note_atomically():
    get_notes().create(text="atomic")
    return get_schema()
