"""Values, queue settings and templates that work on Django's own backends."""

import enum
import math
from collections import ChainMap, UserList, deque
from types import MappingProxyType

import pytest
from django.http import QueryDict
from django.template import Context, Engine
from django_tasks.utils import normalize_json

from django_eddyq import InvalidTask, InvalidValue, TaskBackend, get_job
from django_eddyq.testing import drain, enqueued
from tests.contract.frameworks import tasks
from tests.contract.tasks import add
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo


class Level(enum.IntEnum):
    HIGH = 3


class Currency(enum.StrEnum):
    EURO = "eur"


class Status(str, enum.Enum):  # noqa: UP042 - str() of this kind of member is not its value.
    PAID = "paid"


class Ratio(float, enum.Enum):
    HALF = 0.5


class ProjectBackend(TaskBackend):
    pass


VALUES = [
    [Level.HIGH, Currency.EURO, Status.PAID, Ratio.HALF],
    {7: 3},
    {7: "int", "7": "str", 1.5: None, None: 0, True: 1, Level.HIGH: 2, Status.PAID: 3, b"raw": 4, "$uuid": 5},
    MappingProxyType({"a": ChainMap({"b": range(3)})}),
    deque([UserList([1]), bytearray(b"ab")]),
    QueryDict("a=1&a=2"),
    [math.inf, -math.inf],
]


@tasks.task
def describe(value):
    return repr(value)


@tasks.task
def get_value(index):
    return VALUES[index]


def test_djangos_task_takes_and_returns_what_normalize_json_takes(store):
    for index, value in enumerate(VALUES):
        argument_job, result_job = describe.enqueue(value=value), get_value.enqueue(index)
        drain()
        assert get_job(argument_job.id).kwargs == {"value": normalize_json(value)}
        assert result_job.result(0) == normalize_json(value)
        # Enum members arrive as plain values.
        assert argument_job.result(0) == repr(result_job.return_value)
        assert "<" not in argument_job.return_value


@on_sqlite_only
def test_djangos_task_takes_nan(store):
    describe.enqueue(math.nan)
    assert [job.return_value for job in drain()] == ["nan"]


@pytest.mark.parametrize("value", [{1}, {(1, 2): 3}, {b"\xff": 1}, object(), enum.Enum("Plain", "A").A])
def test_djangos_task_is_refused_what_normalize_json_refuses(value):
    with pytest.raises((TypeError, ValueError)):
        normalize_json(value)
    with pytest.raises(InvalidValue, match="argument value"):
        describe.prepare(value)


def test_an_empty_queues_list_accepts_any_queue_and_its_jobs_run(store, settings, configure):
    settings.TASKS = {"default": {"BACKEND": "django_eddyq.TaskBackend", "QUEUES": []}}
    configure(QUEUES=["declared"])
    assert tasks.default_task_backend.queues == set()
    for queue_name in ("undeclared", "declared"):
        add.using(queue_name=queue_name).enqueue(1, 2)
    assert {(job.task.queue_name, job.queue_name, job.return_value) for job in drain()} == {
        ("undeclared", "default", 3),
        ("declared", "declared", 3),
    }


@on_sqlite_only
def test_a_backend_subclass_keeps_its_queues_and_may_have_options(store, settings):
    settings.TASKS = {"default": {"BACKEND": f"{__name__}.ProjectBackend", "QUEUES": ["mail"], "OPTIONS": {"a": 1}}}
    add.using(queue_name="mail").enqueue(1, 2)
    assert [(job.queue_name, job.return_value) for job in drain()] == [("mail", 3)]
    with pytest.raises(InvalidTask, match="not declared"):
        add.using(queue_name="undeclared")


def render(source, **context):
    return Engine().from_string(source).render(Context(context))


@on_sqlite_only
def test_a_template_reads_a_results_task(store):
    source = "{{ result.task.name }} {{ result.task.queue_name }} {{ result.status }}"
    assert render(source, result=add.enqueue(1, 2)) == "add default READY"


@on_sqlite_only
def test_a_template_cannot_change_a_job(store):
    job = echo.using(run_after=60).enqueue(1)
    assert render("{{ job.retry }}{{ job.cancel }}{{ job.task.enqueue }}{{ job.task.call }}", job=job) == ""
    assert [(each.id, each.state) for each in enqueued()] == [(job.id, "scheduled")]
