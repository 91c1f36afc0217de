"""`django.utils.autoreload`, the undocumented module behind `runserver`'s reloading."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from django.utils import autoreload


def watch_source_files(directories: Iterable[Path], on_change: Callable[[str | os.PathLike[str]], bool]) -> None:
    """Poll the imported modules and the Python files in `directories`, until `on_change(path)` returns True."""

    def notify_file_changed(path: str | os.PathLike[str]) -> None:
        if on_change(path):
            raise SystemExit  # Django's own way to leave `run_loop`.

    reloader = autoreload.StatReloader()
    for directory in directories:
        reloader.watch_dir(directory, "**/*.py")
    reloader.notify_file_changed = notify_file_changed  # type: ignore[method-assign]
    with suppress(SystemExit):
        reloader.run_loop()


def get_restart_arguments() -> list[str]:
    """Return the command line, beginning with the executable, that runs this process's command again."""
    return [str(argument) for argument in autoreload.get_child_arguments()]
