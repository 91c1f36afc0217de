"""Unique keys and batches under REPEATABLE READ, where a transaction's plain reads use its snapshot."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction

from django_eddyq import control, enqueue_batch
from django_eddyq.stores.registry import get_store
from django_eddyq.testing import enqueued
from tests.testapp.models import Order
from tests.testapp.tasks import echo

pytestmark = pytest.mark.stores("mariadb")


def test_a_job_is_no_duplicate_of_an_owner_that_ended_after_the_snapshot(store):
    store.configure_database(OPTIONS={"isolation_level": "repeatable read"})
    unique = echo.using(unique="key")
    old = unique.enqueue("old")
    with transaction.atomic(), ThreadPoolExecutor(1) as other_thread:
        Order.objects.count()  # Takes the snapshot.
        other_thread.submit(control.cancel, old.id).result()
        job = unique.enqueue("new")
    assert (job.duplicate, job.args, enqueued()) == (False, ["new"], [job])


def add_member(batch):
    added = echo.prepare("added")
    get_store("database").jobs.enqueue([(added.attributes._replace(batch=batch.id), added.payload)])


def test_a_transaction_on_one_batch_neither_ends_another_early_nor_blocks_a_new_one(store):
    store.configure_database(OPTIONS={"isolation_level": "repeatable read"})
    locked_batch, other = (enqueue_batch([echo.prepare(number)]) for number in range(2))
    locked_member, other_member = enqueued()
    for batch in (locked_batch, other):
        add_member(batch)
    with transaction.atomic(), ThreadPoolExecutor(1) as other_thread:
        control.cancel(locked_member.id)
        enqueue_batch([echo.prepare("held open")])
        other_thread.submit(control.cancel, other_member.id).result(30)
        other_thread.submit(enqueue_batch, [echo.prepare("new")]).result(30)
    other.refresh()
    assert (other.total, other.is_finished) == (2, False)


def test_a_member_added_before_the_snapshot_is_counted_once(store):
    store.configure_database(OPTIONS={"isolation_level": "repeatable read"})
    batch = enqueue_batch([echo.prepare(1), echo.prepare(2)])
    first, second = enqueued()
    add_member(batch)
    with transaction.atomic(), ThreadPoolExecutor(1) as other_thread:
        Order.objects.count()
        other_thread.submit(control.cancel, first.id).result()
        control.cancel(second.id)
    batch.refresh()
    assert (batch.total, batch.cancelled) == (3, 2)
