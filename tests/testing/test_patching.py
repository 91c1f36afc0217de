"""Replacing a task's methods with mocks."""

from dataclasses import FrozenInstanceError
from unittest import mock

import pytest
from asgiref.sync import async_to_sync

from django_eddyq.testing import enqueued
from tests.contract.tasks import add
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo, noop

pytestmark = on_sqlite_only


@pytest.mark.parametrize("options", [{}, {"autospec": True}], ids=["plain", "autospec"])
def test_patch_replaces_one_tasks_enqueue_until_it_ends(store, options):
    with mock.patch("tests.testapp.tasks.echo.enqueue", **options) as enqueue:
        echo.enqueue(1)
        async_to_sync(echo.aenqueue)(2)
        noop.enqueue()
    echo.enqueue(3)
    assert enqueue.call_args_list == [mock.call(1), mock.call(2)]
    assert [job.args for job in enqueued()] == [[], [3]]


@pytest.mark.parametrize("task", [echo, add], ids=["eddyq", "django"])
@pytest.mark.parametrize(
    "name", ["enqueue", "aenqueue", "prepare", "using", "call", "acall", "get_result", "aget_result"]
)
def test_patch_object_replaces_and_restores_each_method(task, name):
    original = getattr(task, name)
    with mock.patch.object(task, name) as replacement:
        assert getattr(task, name) is replacement
    assert getattr(task, name) == original


def test_a_copy_does_not_inherit_a_patch(store, monkeypatch):
    with monkeypatch.context() as patches:
        patches.setattr(echo, "enqueue", mock.Mock())
        during = echo.using(priority=1)
    during.enqueue(1)
    echo.using(priority=2).enqueue(2)
    assert [job.priority for job in enqueued()] == [1, 2]


@pytest.mark.parametrize("name", ["priority", "max_attempts", "func", "enqeue"])
def test_options_stay_immutable(name):
    with pytest.raises(FrozenInstanceError):
        setattr(echo, name, 1)
    with pytest.raises(FrozenInstanceError):
        delattr(echo, name)
