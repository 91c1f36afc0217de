"""The fake clients that replace those of Redis and memory inside a test's transaction."""

import pytest
from django.db import transaction
from django.test import TestCase

from django_eddyq import QueueFull
from django_eddyq.stores.registry import get_client, list_outbox_clients
from django_eddyq.testing import drain, enqueued
from django_eddyq.testing.cleanup import run_cleanups
from tests.testapp.tasks import echo

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def absent_redis(configure, tmp_path):
    configure(DEFAULT_STORE="redis", STORES={"redis": {"URL": f"unix://{tmp_path}/absent"}})


def test_the_real_clients_are_replaced_until_the_test_ends():
    real_clients = list_outbox_clients()
    job = echo.enqueue(1)
    assert drain() == [job]
    assert list_outbox_clients() == []

    run_cleanups()

    assert list_outbox_clients() == real_clients == [get_client("memory"), get_client("redis")]
    # As a job from setUpTestData does, it runs again in the next test.
    assert drain() == [job]


def test_hooks_registered_before_the_first_helper_call_push_to_the_fake_once(caplog):
    with TestCase.captureOnCommitCallbacks(execute=True):
        job = echo.enqueue(1)
        assert drain() == [job]
    assert enqueued() == []
    assert "stay in the outbox" not in caplog.text


def test_a_rolled_back_savepoint_discards_its_jobs():
    assert enqueued() == []
    with transaction.atomic():
        echo.enqueue(1)
        transaction.set_rollback(True)
    assert enqueued() == []


def test_capacity_counts_the_jobs_of_the_fake_store(configure):
    configure(QUEUES={"default": {"CAPACITY": 1}})
    echo.enqueue(1)
    assert len(drain()) == 1
    echo.enqueue(2)
    with pytest.raises(QueueFull):
        echo.enqueue(3)
