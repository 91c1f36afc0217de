"""Schedules that are declared in code or in the settings: deploys and validation."""

from datetime import timedelta

import pytest
from django.core.checks import run_checks

from django_eddyq import control, schedule
from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.tasks.schedules import declarations
from django_eddyq.tasks.schedules.table import ScheduleReconciler
from django_eddyq.testing import drain
from tests.support.marks import on_database_stores
from tests.support.schedules import DAY, HOUR, TICK_TASK_NAME, advance_seconds
from tests.testapp.schedule_tasks import tick


@pytest.fixture(autouse=True)
def code_schedules(monkeypatch):
    monkeypatch.setattr(declarations, "_code_schedules", {})
    return declarations._code_schedules


def build_reconciler(**intervals):
    return ScheduleReconciler(
        {
            name: declarations.build_schedule_definition(name, tick.prepare(), every=every)
            for name, every in intervals.items()
        }
    )


def get_intervals():
    return {row.name: row.every // MICROS_PER_SECOND for row in control.schedules()}


def get_check_errors():
    return " ".join(f"{problem.msg} {problem.hint}" for problem in run_checks() if problem.is_serious())


@on_database_stores
def test_one_removed_from_code_stops_and_those_made_at_run_time_stay(store, ledger, code_schedules):
    schedule("code", tick.prepare("code"), every=HOUR)
    control.add_schedule("run time", tick.prepare("run time"), every=HOUR)
    assert len(drain(schedules=True, advance=HOUR)) == 2
    code_schedules.clear()
    drain(schedules=True, advance=HOUR)
    assert ledger.get_values("tick")[2:] == ["run time"]
    drain(schedules=True)
    assert get_intervals() == {"run time": HOUR}


@on_database_stores
def test_old_and_new_workers_do_not_undo_each_other(store):
    old, new = {"changed": 60, "removed": 60}, {"changed": 90, "added": 90}
    build_reconciler(**old).reconcile()
    build_reconciler(**new).reconcile()
    before = [(row.pk, row.next_at) for row in control.schedules()]
    for declared in (old, new, old):
        build_reconciler(**declared).reconcile()
        assert get_intervals() == {"changed": 90, "removed": 60, "added": 90}
    assert [(row.pk, row.next_at) for row in control.schedules()] == before


@on_database_stores
def test_a_rollback_brings_the_old_schedules_back(store):
    old, new = build_reconciler(changed=60, removed=60), build_reconciler(changed=90, added=90)
    for running, expected in [(old, {"changed": 60, "removed": 60}), (new, {"changed": 90, "added": 90})] * 2:
        running.reconcile()
        assert get_intervals() == expected
        advance_seconds(DAY)


@on_database_stores
def test_a_pause_survives_a_deploy(store, ledger, code_schedules):
    schedule("code", tick.prepare(), every=HOUR)
    control.pause(schedule="code")
    code_schedules.clear()
    schedule("code", tick.prepare(), every=60)
    assert drain(schedules=True, advance=DAY) == []
    assert get_intervals() == {"code": 60}


INVALID_RECURRENCES = [
    ({"cron": "0 0 31 2 *"}, "no such date"),
    ({"cron": "* * *"}, "five fields"),
    ({"cron": "61 * * * *"}, "not a valid cron"),
    ({"cron": "*/0 * * * *"}, "not a valid cron"),
    ({"cron": "R * * * *"}, "every process"),
    ({"cron": 5}, "five fields"),
    ({"cron": "@daily", "timezone": "Europe/Pariss"}, "Europe/Paris'"),
    ({}, "either cron or every"),
    ({"cron": "@daily", "every": 5}, "either cron or every"),
    ({"every": 0.01}, "at least 0.1"),
    ({"every": -1}, "every"),
    ({"every": float("nan")}, "every"),
    ({"every": 1e18}, "every"),
    ({"every": 5, "catch_up": "lates"}, "latest"),
    ({"every": 5, "overlap": "perhaps"}, "overlap"),
]


@pytest.mark.parametrize(("arguments", "cause"), INVALID_RECURRENCES)
def test_bad_timing_is_refused_wherever_it_is_given(configure, arguments, cause):
    for create_schedule in (schedule, control.add_schedule):
        with pytest.raises(InvalidTask, match=f"nightly.*{cause}"):
            create_schedule("nightly", tick.prepare(), **arguments)
    configure(
        SCHEDULES={"nightly": {"TASK": TICK_TASK_NAME, **{key.upper(): value for key, value in arguments.items()}}}
    )
    assert "nightly" in get_check_errors()
    assert cause in get_check_errors()


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"TASK": "shop.tasks.gone"}, "shop.tasks.gone"),
        ({"ARGS": [1, 2, 3]}, "argument"),
        ({"ARGS": "abc"}, "must be a list"),
        ({"ARGS": [object()]}, "object"),
        ({"KWARGS": {"colour": 1}}, "colour"),
        ({"QUEUE": "gone"}, "gone"),
        ({"QUEUE": "restricted"}, "does not accept"),
        ({"OPTIONS": {"priority": 1000}}, "priority"),
        ({"OPTIONS": {"colour": 1}}, "colour"),
        ({"OPTIONS": {"run_after": timedelta(hours=1)}}, "run_after"),
        ({"OPTIONS": {"debounce": 5}, "OVERLAP": False}, "debounce"),
        ({"CORN": "@daily"}, "CRON"),
    ],
)
def test_a_bad_entry_in_the_settings_fails_the_system_check(configure, entry, cause):
    configure(QUEUES={"default": {}, "restricted": {"TASKS": ["other.task"]}})
    configure(SCHEDULES={"nightly": {"TASK": TICK_TASK_NAME, "EVERY": 5, **entry}})
    assert "nightly" in get_check_errors()
    assert cause in get_check_errors()


def test_a_task_is_not_a_call():
    with pytest.raises(InvalidTask, match=r"task\.prepare"):
        schedule("nightly", tick, every=5)


def test_a_name_is_declared_once(configure):
    schedule("nightly", tick.prepare(), every=5)
    with pytest.raises(InvalidTask, match="Two schedules are named 'nightly'"):
        schedule("nightly", tick.prepare(), every=6)
    configure(SCHEDULES={"nightly": {"TASK": TICK_TASK_NAME, "EVERY": 5}})
    assert "both in code and in" in get_check_errors()


@pytest.mark.django_db
def test_control_refuses_what_it_cannot_do():
    schedule("nightly", tick.prepare(), every=5)
    with pytest.raises(ValueError, match="declared in code"):
        control.add_schedule("nightly", tick.prepare(), every=6)
    with pytest.raises(ValueError, match="declared in code"):
        control.remove_schedule("nightly")
    with pytest.raises(LookupError, match=r"no schedule 'nighty'.*nightly"):
        control.run_schedule("nighty")
    for action in (control.pause, control.resume):
        with pytest.raises(LookupError, match="no schedule 'nighty'"):
            action(schedule="nighty")
        with pytest.raises(TypeError, match="Name either"):
            action("default", schedule="nightly")
