"""Logging and signals report each job accurately, and cannot change its outcome."""

import logging
import sys
from contextlib import contextmanager

import pytest

from django_eddyq.compat.django_tasks import SIGNAL_MODULES
from django_eddyq.testing import drain
from tests.testapp.tasks import echo, fail

pytestmark = pytest.mark.stores("sqlite")

each_framework = pytest.mark.parametrize("module", SIGNAL_MODULES, ids=lambda module: module.__name__)


class BrokenHandler(logging.Handler):
    def emit(self, record):
        raise OSError("The log server is unreachable.")


def raise_in_filter(record):
    raise KeyError("request_id")


@contextmanager
def connect_receiver(signal, receiver):
    signal.connect(receiver)
    try:
        yield
    finally:
        signal.disconnect(receiver)


@contextmanager
def record_states(signal):
    states = []
    with connect_receiver(signal, lambda task_result, **kwargs: states.append(task_result.state)):
        yield states


@pytest.mark.parametrize(("attribute", "broken"), [("handlers", BrokenHandler()), ("filters", raise_in_filter)])
def test_broken_logging_does_not_affect_retries_or_signals(store, monkeypatch, capsys, attribute, broken):
    logger = logging.getLogger("django_eddyq")
    monkeypatch.setattr(logger, attribute, [*getattr(logger, attribute), broken])
    fail.enqueue()
    with record_states(SIGNAL_MODULES[0].task_finished) as states:
        (job,) = drain()
    assert (job.state, job.attempts, states) == ("failed", 3, ["failed"])
    assert f"Job {job.id} ({job.task_name}) is failed after builtins.ValueError" in capsys.readouterr().err


@pytest.mark.parametrize("signal_name", ["task_started", "task_finished"])
def test_a_receiver_that_exits_does_not_affect_the_outcome(store, caplog, signal_name):
    echo.enqueue(1)
    fail.using(max_attempts=1).enqueue()
    with connect_receiver(getattr(SIGNAL_MODULES[0], signal_name), lambda **kwargs: sys.exit(1)):
        succeeded, failed = drain()
    assert (succeeded.state, succeeded.attempts) == ("succeeded", 1)
    assert [entry.message for entry in failed.history] == ["boom"]
    assert f"A receiver of {signal_name} raised SystemExit" in caplog.text


@each_framework
@pytest.mark.parametrize(
    ("signal_name", "expected"),
    [("task_enqueued", "ready"), ("task_started", "running"), ("task_finished", "succeeded")],
)
def test_a_single_receiver_fires_when_the_log_receiver_is_disconnected(store, module, signal_name, expected):
    signal, log_receiver = getattr(module, signal_name), getattr(module, f"log_{signal_name}")
    assert signal.disconnect(log_receiver)
    try:
        with record_states(signal) as states:
            echo.enqueue(1)
            drain()
    finally:
        signal.connect(log_receiver)
    assert states == [expected]


@each_framework
def test_an_expiry_reaches_receivers_and_is_not_logged_as_an_error(store, caplog, module):
    echo.using(run_after=10, expires=1).enqueue(1)
    with record_states(module.task_finished) as states:
        drain(advance=11)
    assert states == ["cancelled"]
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
