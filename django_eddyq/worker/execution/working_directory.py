"""Restores the process's working directory when the jobs that changed it have ended.

`os.chdir` is hooked, because reading the directory after every job would cost each one a system call. A worker process
imports this module before Django is set up.
"""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from django_eddyq.compat.os_chdir import change_directory_without_hook, install_chdir_hook

# One function for each runner. It returns the Attempt whose code is calling it, or None.
current_job_getters: set[Callable[[], object]] = set()
jobs_that_changed_directory: set[object] = set()  # Only those that are still running.

_lock = threading.RLock()
_original_directory: str | None = None  # None while `jobs_that_changed_directory` is empty.


@cache
def track_changes() -> None:
    """Start recording which jobs change the directory. Further calls do nothing."""
    install_chdir_hook(_record_change)


def _record_change() -> None:
    global _original_directory
    jobs = {get_current_job() for get_current_job in current_job_getters.copy()} - {None}
    if not jobs:
        return
    with _lock, suppress(OSError):
        if _original_directory is None:
            _original_directory = os.getcwd()
        jobs_that_changed_directory.update(jobs)


def restore_directory(ended_job: object) -> None:
    """Restore the original directory, unless a job other than `ended_job` has changed it and is still running."""
    global _original_directory
    with _lock:
        jobs_that_changed_directory.discard(ended_job)
        if _original_directory is not None and not jobs_that_changed_directory:
            directory, _original_directory = _original_directory, None
            with suppress(OSError):
                change_directory_without_hook(directory)
