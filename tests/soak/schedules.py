"""A fast schedule for each queue, which the workers fire all through a run."""

import time

from django.db import connection

from django_eddyq import control
from django_eddyq.domain.values import MICROS_PER_SECOND
from tests.soak.tasks import tick
from tests.support.ledger import record_event

EVERY = 0.25


def start():
    """Returns each schedule's first tick."""
    first_ticks = {
        queue: control.add_schedule(queue, tick.using(queue_name=queue).prepare(queue), every=EVERY, catch_up="all")
        for queue in ("default", "other")
    }
    connection.close()  # It would not survive the server's restarts.
    return {name: row.next_at for name, row in first_ticks.items()}


def stop(fleet, first_ticks):
    now = time.time() * MICROS_PER_SECOND
    fleet.wait(lambda: all(row.next_at > now for row in control.schedules()), "the schedules to catch up")
    for name in first_ticks:
        control.pause(schedule=name)
    for row in control.schedules():
        record_event("ticks", schedule=row.name, first=first_ticks[row.name], until=row.next_at, every=row.every)
