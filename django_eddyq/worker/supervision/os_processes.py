"""Inspects, kills and reaps operating system processes."""

import os
from collections.abc import Collection
from contextlib import suppress
from multiprocessing.process import BaseProcess

import psutil


def get_process_status(process: BaseProcess) -> str | None:
    """Return a `psutil.STATUS_*` value, or None if `process` has exited. After SIGSTOP it is STATUS_STOPPED."""
    with suppress(psutil.Error):
        status: str = psutil.Process(process.pid).status()
        return None if status == psutil.STATUS_ZOMBIE else status
    return None


def kill_process_tree(process: BaseProcess) -> None:
    """Send SIGKILL to `process` and to all of its descendants."""
    descendants = []
    with suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()


def reap_zombies(excluded_pids: Collection[int | None]) -> None:
    """Reap the exited children of this process, except `excluded_pids`, whose exit codes `multiprocessing` needs."""
    for process in psutil.Process().children():
        with suppress(psutil.Error, ChildProcessError):
            if process.pid not in excluded_pids and process.status() == psutil.STATUS_ZOMBIE:
                os.waitpid(process.pid, os.WNOHANG)
