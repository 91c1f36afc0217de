"""Tests as a project would write them. test_runners.py runs them in a process of their own."""

from datetime import timedelta

from django.test import TestCase
from django.utils import timezone

from django_eddyq.testing import drain, enqueued
from tests.testapp.factories import OrderFactory
from tests.testapp.tasks import flaky, noop, pay


def assert_clock_starts_at_real_time_and_advances(drain):
    noop.using(run_after=timezone.now() + timedelta(hours=1)).enqueue()
    assert drain() == []
    assert len(drain(advance=timedelta(days=1))) == 1


class Cases(TestCase):
    def test_jobs_and_retries_run(self):
        order = OrderFactory()
        pay.enqueue(order.pk)
        flaky.using(backoff=60).enqueue()
        assert len(enqueued(pay)) == 1
        assert [job.state for job in drain(advance=120)] == ["succeeded", "succeeded"]
        assert order.payments.count() == 1

    def test_clock(self):
        assert_clock_starts_at_real_time_and_advances(drain)

    def test_clock_again(self):
        assert_clock_starts_at_real_time_and_advances(drain)


def test_fixture(eddyq):
    assert_clock_starts_at_real_time_and_advances(eddyq.drain)


def test_fixture_again(eddyq):
    assert_clock_starts_at_real_time_and_advances(eddyq.drain)
    assert eddyq.enqueued() == []
