"""The first code that a spawned child process runs. This module is imported before `django.setup()`."""

import ctypes
import io
import multiprocessing
import pickle
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any

import django
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from django_eddyq.compat.django_settings_module import uses_settings_module
from django_eddyq.worker.execution import working_directory
from django_eddyq.worker.runtime import messages
from django_eddyq.worker.runtime.stop_signals import record_stop_signals

PR_SET_PDEATHSIG = 1  # The option of prctl(2) that sets the signal which a process gets when its parent dies.


def export_configured_settings() -> bytes | None:
    """In the supervisor: return the pickled arguments of `settings.configure()`, or None with a settings module."""
    if uses_settings_module():
        return None
    values = {name: getattr(settings, name) for name in dir(settings) if name.isupper()}
    values.pop("SETTINGS_MODULE", None)
    try:
        return pickle.dumps(values)
    except Exception:
        # The child imports the main module again, which may configure the settings. If not, it sends SetupFailed.
        return None


def main(
    pipe: Connection,
    shared_memory: Any,
    configured_settings: bytes | None,
    database_names: dict[str, Any],
    verbosity: int,
) -> None:
    """Set up the process and Django, and run a worker until it has finished.

    `shared_memory` backs the SlotTable, `configured_settings` is from `export_configured_settings`, and
    `database_names` has the supervisor's NAME for each database alias.
    """
    if sys.platform == "linux":
        # This works even while a task holds the GIL. Elsewhere the control loop exits when the pipe closes.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    received_signals = record_stop_signals()
    # A spawned process inherits "spawn" as its start method. Tasks must get the platform's default.
    multiprocessing.set_start_method(None, force=True)
    # A file or a pipe is block-buffered, and a killed process flushes nothing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    working_directory.track_changes()  # Before the project's modules import `chdir` by name.
    try:
        _set_up_django(configured_settings, database_names)
    except (ImproperlyConfigured, ImportError, KeyError, AttributeError) as error:
        # The supervisor did set up Django, so it must have run set-up code that this process has not.
        pipe.send(messages.SetupFailed(f"{type(error).__name__}: {error}"))
        raise

    from django_eddyq.worker.runtime.process import WorkerProcess  # It imports models.

    WorkerProcess(pipe, shared_memory, received_signals, verbosity).run()


def _set_up_django(configured_settings: bytes | None, database_names: dict[str, Any]) -> None:
    if configured_settings and not settings.configured:
        settings.configure(**pickle.loads(configured_settings))
    # Under a test runner, the supervisor's databases are not those in the settings module.
    for alias, name in database_names.items():
        settings.DATABASES[alias]["NAME"] = name
    django.setup()
