"""Which ticks become jobs, and changing schedules through `control`."""

from zoneinfo import ZoneInfo

import pytest
from django.db import connection, transaction

from django_eddyq import Workers, control
from django_eddyq.domain.values import MICROS_PER_SECOND, from_micros
from django_eddyq.models import Schedule
from django_eddyq.testing import drain, enqueued
from tests.support.schedules import DAY, HOUR, TICK_TASK_NAME, advance_seconds, get_tick_times, set_clock
from tests.support.waiting import wait_until
from tests.testapp.schedule_tasks import fails_once, tick

on_sqlite = pytest.mark.stores("sqlite")


@on_sqlite
@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize(
    ("start", "hours", "cron", "expected"),
    [
        ("2027-03-13T23:30-05:00", 23, "30 2 * * *", "03:00 EDT"),
        ("2027-11-06T23:30-04:00", 25, "30 1 * * *", "01:30 EDT"),
    ],
)
def test_days_on_which_the_clocks_change(store, ledger, settings, use_tz, start, hours, cron, expected):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "America/New_York"
    set_clock(start)
    control.add_schedule("daily", tick.prepare("daily"), cron=cron, catch_up="all")
    control.add_schedule("hourly", tick.prepare("hourly"), cron="0 * * * *", catch_up="all")
    drain(advance=hours * HOUR)
    zone = ZoneInfo(settings.TIME_ZONE)
    assert [f"{from_micros(micros).astimezone(zone):%H:%M %Z}" for micros in get_tick_times(ledger, key="daily")] == [
        expected
    ]
    hourly = get_tick_times(ledger, key="hourly")
    assert hourly == [hourly[0] + n * HOUR * MICROS_PER_SECOND for n in range(hours)]


def test_a_tick_during_a_deploy_runs_once(store, ledger, configure):
    set_clock("2031-05-05T15:59:00Z")
    configure(SCHEDULES={"four": {"TASK": TICK_TASK_NAME, "CRON": "0 16 * * *"}})
    assert drain(schedules=True) == []
    set_clock("2031-05-05T16:00:16Z")
    configure(SCHEDULES={"four": {"ARGS": ["new"]}})
    drain(schedules=True)
    drain(schedules=True)
    assert [entry.data for entry in ledger.get_entries()] == [{"key": "new", "at": "2031-05-05T16:00:00+00:00"}]


@on_sqlite
def test_an_interval_survives_daily_deploys_and_does_not_drift(store, ledger, configure):
    fired = []
    for day in range(15):
        configure(SCHEDULES={"weekly": {"TASK": TICK_TASK_NAME, "EVERY": 7 * DAY, "ARGS": [day]}})
        fired += [day] * len(drain(schedules=True))
        advance_seconds(DAY + 61)
    first, second = get_tick_times(ledger)
    assert fired == [7, 14]
    assert second - first == 7 * DAY * MICROS_PER_SECOND


def test_catching_up_on_three_hours(store, ledger):
    set_clock("2031-05-05T09:00:10Z")
    for policy in ("skip", "all"):
        first = control.add_schedule(policy, tick.prepare(policy), cron="* * * * *", catch_up=policy).next_at
    control.add_schedule("latest", tick.prepare("latest"), cron="* * * * *")
    drain(advance=3 * HOUR)
    missed = [first + n * 60 * MICROS_PER_SECOND for n in range(181)]
    assert [get_tick_times(ledger, key=key) for key in ("all", "latest", "skip")] == [missed[:180], [missed[179]], []]
    assert {row.next_at for row in control.schedules()} == {missed[180]}


def test_more_missed_ticks_than_the_queue_holds_are_all_caught_up_on(store, ledger, configure):
    configure(QUEUES={"default": {"CAPACITY": 4}})
    first = control.add_schedule("all", tick.prepare(), every=HOUR, catch_up="all").next_at
    advance_seconds(10 * HOUR)
    while drain():
        pass
    assert get_tick_times(ledger) == [first + n * HOUR * MICROS_PER_SECOND for n in range(10)]


@pytest.mark.stores(exclude="memory")
@pytest.mark.parametrize("options", [{}, {"unique": "mine"}])
def test_without_overlap_a_slow_job_has_no_second_copy(store, ledger, options):
    control.add_schedule("slow", tick.using(**options).prepare(gate="gate"), every=0.1, overlap=False)
    with Workers(threads=2):
        ledger.wait_for_entries("tick")
        next_at = control.schedules()[0].next_at
        wait_until(lambda: control.schedules()[0].next_at > next_at + 0.2 * MICROS_PER_SECOND)
        assert (ledger.count_entries("tick"), enqueued()) == (1, [])
        ledger.open_gate()
        ledger.wait_for_entries("tick", 2)


def test_without_overlap_a_waiting_or_retrying_job_has_no_second_copy(store, ledger):
    call = fails_once.using(backoff=2.5 * HOUR).prepare()
    first = control.add_schedule("single", call, every=HOUR, catch_up="all", overlap=False).next_at
    advance_seconds(3 * HOUR)
    for wait in (0, HOUR, HOUR):
        drain(advance=wait)
        assert (get_tick_times(ledger), len(enqueued())) == ([first], 1)
    drain(advance=HOUR)
    assert get_tick_times(ledger) == [first, first, first + 5 * HOUR * MICROS_PER_SECOND]


def test_a_retry_keeps_its_scheduled_for(store, ledger):
    first = control.add_schedule("daily", fails_once.prepare(), every=DAY).next_at
    advance_seconds(DAY)
    (job,) = drain(advance=HOUR)
    assert (job.state, get_tick_times(ledger)) == ("succeeded", [first, first])


def test_a_paused_schedule_runs_only_manually_and_misses_its_ticks(store, ledger):
    first = control.add_schedule("hourly", tick.prepare(), every=HOUR, catch_up="all").next_at
    control.pause(schedule="hourly")
    assert drain(advance=3.5 * HOUR) == []
    job = control.run_schedule("hourly")
    assert [ran.id for ran in drain()] == [job.id]
    control.resume(schedule="hourly")
    drain(advance=HOUR)
    assert get_tick_times(ledger)[1:] == [first + 3 * HOUR * MICROS_PER_SECOND]


@on_sqlite
def test_resuming_what_is_not_paused_loses_no_tick(store, ledger):
    control.add_schedule("hourly", tick.prepare(), every=HOUR)
    advance_seconds(HOUR)
    control.resume(schedule="hourly")
    assert len(drain()) == 1


def test_running_manually_respects_overlap(store):
    control.add_schedule("single", tick.prepare(), every=HOUR, overlap=False)
    first, second = control.run_schedule("single"), control.run_schedule("single")
    assert (second.duplicate, second.id) == (True, first.id)


@pytest.mark.stores("sqlite", "postgres", "mariadb")
def test_adding_again_replaces_and_removing_stops(store, ledger):
    first = control.add_schedule("a", tick.prepare("old"), every=HOUR).next_at
    assert control.add_schedule("a", tick.prepare("new"), every=HOUR).next_at == first
    control.add_schedule("A", tick.prepare("other"), every=HOUR)
    assert control.add_schedule("A", tick.prepare("other"), every=DAY).next_at > first + HOUR * MICROS_PER_SECOND
    drain(advance=HOUR)
    assert [control.remove_schedule("a"), control.remove_schedule("a")] == [True, False]
    drain(advance=DAY)
    assert ledger.get_values("tick") == ["new", "other"]
    assert [row.name for row in control.schedules()] == ["A"]


@pytest.mark.stores("postgres")
def test_a_schedule_rolls_back_with_its_transaction(store):
    with transaction.atomic():
        control.add_schedule("a", tick.prepare(), every=HOUR)
        transaction.set_rollback(True)
    assert control.schedules() == []


def test_bad_rows_do_not_stop_the_others(store, ledger):
    job = control.add_schedule("good", tick.prepare(), cron="@hourly").job
    corruptions = {
        "cron": {"cron": "0 0 31 2 *"},
        "zone": {"timezone": "Mars/Olympus"},
        "job": {"job": "{"},
        "task": {"job": job.replace(TICK_TASK_NAME, "gone.task")},
        "queue": {"job": job.replace("default", "gone")},
    }
    for name, fields in corruptions.items():
        control.add_schedule(name, tick.prepare(), cron="@hourly")
        Schedule.objects.filter(name=name).update(**fields)
    assert len(drain(advance=HOUR)) == 1
    assert {row.name for row in control.schedules() if row.error} == corruptions.keys()

    control.add_schedule("job", tick.prepare("repaired"), cron="@hourly")
    drain()
    assert ledger.get_values("tick") == ["tick", "repaired"]


@pytest.mark.stores("postgres")
def test_a_job_that_the_database_refuses_does_not_stop_the_others(store, ledger):
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE eddyq_job ADD CHECK (task NOT LIKE '%fails_once')")
    control.add_schedule("bad", fails_once.prepare(), every=HOUR)
    control.add_schedule("good", tick.prepare(), every=HOUR)
    assert len(drain(advance=HOUR)) == 1
    assert "IntegrityError" in control.schedules()[0].error


@pytest.mark.django_db
def test_drain_leaves_declared_schedules_alone_unless_asked(ledger, configure):
    configure(
        SCHEDULES={
            "hourly": {"TASK": TICK_TASK_NAME, "EVERY": HOUR, "KWARGS": {"key": "k"}, "OPTIONS": {"priority": 3}}
        }
    )
    assert drain(advance=DAY) == []
    (job,) = drain(advance=HOUR, schedules=True)
    assert (job.task.priority, ledger.get_values("tick")) == (3, ["k"])
