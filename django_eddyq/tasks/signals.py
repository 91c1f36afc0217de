"""Sends Django's task signals, and tells callers when they can skip them because nothing is listening."""

import logging
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.utils.log import RequireDebugTrue

from django_eddyq.compat.django_tasks import SIGNAL_MODULES, SignalGroup
from django_eddyq.tasks.base import backend_lookup

logger = logging.getLogger("django_eddyq")


class TaskSignal(SignalGroup):
    """One of Django's task signals. `log_level` is the level at which the framework's own receiver logs it."""

    def __init__(self, name: str, log_level: int) -> None:
        super().__init__(name)
        self._log_level = log_level

    def should_send(self) -> bool:
        """Return whether sending the signal would reach a project's receiver or a log handler."""
        return self.has_receivers() or _is_logged(SIGNAL_MODULES[0].logger, self._log_level)

    def send(self, job: Any, *, robust: bool = True) -> None:
        """Send the signal for `job`. With `robust`, nothing that a receiver or a log handler raises propagates."""
        for signal in self.list_signals_to_send():
            if not robust:
                signal.send(backend_lookup.get_signal_sender(job.backend), task_result=job)
                continue
            try:
                signal.send_robust(backend_lookup.get_signal_sender(job.backend), task_result=job)
            except BaseException as error:
                # send_robust() lets SystemExit through, and whatever is raised while it logs a receiver's error.
                with suppress(BaseException):
                    logger.error("A receiver of %s raised %s for job %s.", self.name, type(error).__name__, job.id)


def _is_logged(logger: logging.Logger | None, level: int) -> bool:
    """Return whether a record of `level` would reach a handler of `logger`.

    isEnabledFor() is not enough: Django's default logging enables INFO, and then drops it at every handler.
    """
    if logger is None or not logger.isEnabledFor(level):
        return False
    while logger:
        for handler in logger.handlers:
            is_debug_only = any(isinstance(log_filter, RequireDebugTrue) for log_filter in handler.filters)
            if handler.level <= level and (settings.DEBUG or not is_debug_only):
                return True
        logger = logger.parent if logger.propagate else None
    return False


task_enqueued = TaskSignal("task_enqueued", logging.DEBUG)
task_started = TaskSignal("task_started", logging.INFO)
task_finished = TaskSignal("task_finished", logging.INFO)
