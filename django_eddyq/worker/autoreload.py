"""Restarts `runworkers --reload` when the code changes. It is a thread of the supervisor, meant for development."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from django.apps import apps

from django_eddyq.compat.django_autoreload import get_restart_arguments, watch_source_files
from django_eddyq.worker.base.diagnostics.logger import logger


class Reloader(threading.Thread):
    """Calls `stop_workers` after a change. Once they have stopped, the command calls `restart_process`."""

    def __init__(self, stop_workers: Callable[[], None]) -> None:
        super().__init__(name="eddyq-reloader", daemon=True)
        self.is_triggered = False
        self._stop_workers = stop_workers

    def run(self) -> None:
        # This process has not imported the task modules other than tasks.py, so watch each app's whole directory.
        app_directories = [Path(app.path) for app in apps.get_app_configs()]
        project_directories = [path for path in app_directories if "site-packages" not in path.parts]
        watch_source_files(project_directories, self._handle_file_change)

    def _handle_file_change(self, path: str | os.PathLike[str]) -> bool:
        """Stop the workers and return True, unless the project no longer loads: a restart would end the command."""
        system_check = subprocess.run(
            [sys.executable, "-m", "django", "check"],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            check=False,
        )
        if system_check.returncode:
            logger.error("%s changed, but the project no longer loads. Waiting for the next change.", path)
            return False
        logger.warning("%s changed, reloading.", path)
        self.is_triggered = True
        self._stop_workers()
        return True

    def restart_process(self) -> None:
        """Replace this process with a new run of the same command line."""
        sys.stdout.flush()
        arguments = get_restart_arguments()
        os.execv(arguments[0], arguments)
