"""A job's final failure is logged with its traceback, in a form that any handler can write."""

import logging

import pytest

from django_eddyq import task
from django_eddyq.testing import drain

MESSAGES = {"ordinary": "boom", "huge": "x" * 1_000_000, "surrogate": "\ud800"}


@task(max_attempts=1)
def raise_value_error(kind):
    raise ValueError(MESSAGES[kind])


@pytest.mark.parametrize("kind", MESSAGES)
def test_logged_traceback_is_bounded_and_encodable(store, caplog, kind):
    raise_value_error.enqueue(kind)
    with caplog.at_level(logging.CRITICAL, "django.tasks"), caplog.at_level(logging.CRITICAL, "django_tasks"):
        caplog.handler.setLevel(logging.ERROR)
        drain()
    (record,) = caplog.records
    assert "in raise_value_error" in caplog.text
    assert len(caplog.text.encode()) < 100_000
    assert bool(record.exc_info) == (kind == "ordinary")
