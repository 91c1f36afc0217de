"""Unique and debounced jobs whose push is deferred until the commit, or made late by a relay."""

import time
from contextlib import nullcontext
from copy import deepcopy
from types import SimpleNamespace

import pytest
from django.db import connection, transaction

from django_eddyq import JobNotFound, control, enqueue_many, get_job
from django_eddyq.domain import ids
from django_eddyq.models import OutboxEntry
from django_eddyq.stores.registry import get_client
from django_eddyq.testing import drain
from tests.testapp.unique_tasks import echo

pytestmark = pytest.mark.stores("redis", "memory")
unique_echo = echo.using(unique="key")
debounced_echo = echo.using(debounce=True)


def test_uniqueness_is_checked_at_the_push_and_the_duplicates_id_resolves_to_the_owner(store):
    owner = unique_echo.enqueue("owner")
    with transaction.atomic():
        duplicate = unique_echo.enqueue("duplicate")
        duplicate_id = duplicate.id
        assert (duplicate.duplicate, get_job(duplicate_id).args) == (False, ["duplicate"])
    found = get_job(duplicate_id)
    assert (found.id, found.duplicate) == (owner.id, True)
    assert len(drain()) == 1
    assert (duplicate.result(0), duplicate.id, duplicate.duplicate) == ("owner", owner.id, True)
    assert control.delete(duplicate_id)
    for job_id in (owner.id, duplicate_id):
        with pytest.raises(JobNotFound):
            get_job(job_id)


def test_a_key_that_is_free_by_the_commit_makes_a_job(store):
    owner = unique_echo.enqueue("owner")
    with transaction.atomic():
        jobs = enqueue_many([unique_echo.prepare("first"), unique_echo.prepare("second")])
        owner.cancel()
    assert len(drain()) == 1
    assert [job.result(0) for job in jobs] == ["first", "first"]


def test_a_duplicate_cancelled_before_the_commit_does_not_affect_the_owner(store):
    owner = unique_echo.enqueue("owner")
    with transaction.atomic():
        assert unique_echo.enqueue("cancelled").cancel()
    assert unique_echo.enqueue().id == owner.id
    assert [job.return_value for job in drain()] == ["owner"]


@pytest.mark.stores("redis")
def test_a_duplicates_row_relayed_again_after_the_owner_ran_makes_no_job(store):
    unique_echo.enqueue("owner")
    with transaction.atomic():
        unique_echo.enqueue("duplicate")
        rows = list(OutboxEntry.objects.all())
    assert len(drain()) == len(rows) == 1
    get_client("redis").relay_entries(rows)
    assert drain() == []


def enqueue_without_push(task, value):
    """Commit an enqueue as if its process had died before the push, and return a list with its outbox entry."""
    with transaction.atomic():
        task.enqueue(value)
        connection.run_on_commit.clear()
    return list(OutboxEntry.objects.order_by("-pk")[:1])


def drain_results(**options):
    return [job.return_value for job in drain(**options)]


@pytest.mark.stores("redis")
@pytest.mark.parametrize("block", [nullcontext, transaction.atomic])
def test_a_late_row_changes_neither_a_newer_debounced_call_nor_its_delay(store, block):
    entries = enqueue_without_push(echo.using(debounce=5), "old")
    with block():
        echo.using(debounce=600).enqueue("new")
    get_client("redis").relay_entries(entries)
    assert (drain_results(advance=60), drain_results(advance=600)) == ([], ["new"])


@pytest.mark.stores("redis")
def test_the_newest_of_several_late_rows_is_kept_in_any_relay_order(store):
    debounced_echo.enqueue("oldest")
    first, second, third = (enqueue_without_push(debounced_echo, value) for value in (1, 2, 3))
    get_client("redis").relay_entries(second + third + first)
    assert drain_results() == [3]


@pytest.mark.stores("redis")
def test_a_late_row_repeats_a_newer_call_that_has_run_already(store):
    rows = [enqueue_without_push(debounced_echo, value) for value in ("oldest", "old")]
    debounced_echo.enqueue("new")
    assert [entries[0].delete()[0] for entries in deepcopy(rows)] == [1, 1]  # Otherwise drain() would relay them.
    assert drain_results() == ["new"]
    for entries in rows:
        get_client("redis").relay_entries(entries)
        assert drain_results() == ["new"]


@pytest.mark.stores("redis")
@pytest.mark.parametrize("remove_job", [control.cancel, control.delete])
def test_a_late_row_does_not_restore_a_newer_call_that_was_removed(store, remove_job):
    entries = enqueue_without_push(debounced_echo, "old")
    assert remove_job(debounced_echo.enqueue("withdrawn").id)
    get_client("redis").relay_entries(entries)
    assert drain_results() == ["old"]


@pytest.mark.stores("redis")
def test_a_call_pushed_at_its_commit_is_kept_although_its_hosts_clock_is_behind(store, monkeypatch):
    debounced_echo.enqueue("first")
    monkeypatch.setattr(ids, "time", SimpleNamespace(time_ns=lambda: time.time_ns() - 600 * 10**9))
    with transaction.atomic():
        debounced_echo.enqueue("second")
    assert drain_results() == ["second"]
