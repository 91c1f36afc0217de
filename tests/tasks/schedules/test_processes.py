"""Schedules fired by real processes."""

import random
from functools import partial

import pytest

from django_eddyq import Workers, control
from django_eddyq.domain.jobs import QueueStats
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import Schedule
from django_eddyq.stores.pruning import prune_in_batches
from django_eddyq.stores.registry import get_store_for_queue
from tests.support.schedules import HOUR, TICK_TASK_NAME, get_tick_times
from tests.support.waiting import wait_until
from tests.testapp.schedule_tasks import tick

pytestmark = pytest.mark.stores("postgres", "redis")


@pytest.mark.extended
def test_eight_schedulers_killed_at_random_make_one_job_per_tick(workers, ledger):
    schedulers = [workers.start_command("runscheduler") for _ in range(8)]
    for scheduler in schedulers:
        scheduler.wait_until_ready(120)
    interval_micros, rng = MICROS_PER_SECOND // 10, random.Random(0)
    first = control.add_schedule("often", tick.using(keep=0).prepare(), every=0.1, catch_up="all").next_at
    # The first 40 are overdue, so that there is a backlog to contend for too.
    first -= 40 * interval_micros
    Schedule.objects.update(next_at=first)

    def has_run_ticks(count):
        # Far more often than maintenance would, so that no finished job is left to show that its tick has been fired.
        sum(prune_in_batches(get_store_for_queue("default")))
        return len(set(get_tick_times(ledger))) >= count

    with Workers(scheduler=False):
        for count in sorted(rng.sample(range(41, 100), 7)):
            wait_until(partial(has_run_ticks, count), 60)
            schedulers.pop(rng.randrange(len(schedulers))).kill()
        wait_until(partial(has_run_ticks, 100), 60)
        control.pause(schedule="often")
        expected = list(range(first, control.schedules()[0].next_at, interval_micros))
        wait_until(lambda: has_run_ticks(len(expected)) and control.stats()["default"] == QueueStats(), 60)
    assert get_tick_times(ledger) == expected
    assert schedulers[0].stop() == 0


@pytest.mark.extended
def test_burst_fires_what_is_due_unless_told_not_to(workers, ledger):
    first = (
        control.add_schedule("hourly", tick.prepare(), every=HOUR, catch_up="all").next_at
        - 3 * HOUR * MICROS_PER_SECOND
    )
    Schedule.objects.update(next_at=first)
    workers.run_burst("--no-scheduler")
    assert (get_tick_times(ledger), control.schedules()[0].next_at) == ([], first)
    workers.run_burst()
    assert get_tick_times(ledger) == [first + n * HOUR * MICROS_PER_SECOND for n in range(3)]


@pytest.mark.stores("postgres")
def test_runworkers_fires_every_kind_of_schedule_through_pgbouncer(workers, ledger, pgbouncer, settings, configure):
    configure(QUEUES={"local": {"STORE": "memory"}})
    worker = workers.start(
        database={"PORT": pgbouncer.port},
        eddyq={"SCHEDULES": {"in settings": {"TASK": TICK_TASK_NAME, "ARGS": ["settings"], "CRON": "* * * * * *"}}},
        settings={"INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.tasks.schedules.scheduled_app"]},
    )
    control.add_schedule("at run time", tick.prepare("run time"), every=0.2)
    control.add_schedule("in memory", tick.using(queue_name="local").prepare("memory"), every=0.2)
    for key in ("code", "settings", "run time", "memory"):
        ledger.wait_for_entries("tick", 2, key=key)
    assert worker.stop() == 0
    assert len({tuple(entry.data.values()) for entry in ledger.get_entries()}) == ledger.count_entries()
    assert "unavailable" not in worker.output
