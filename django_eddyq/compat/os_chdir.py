"""A patch of `os.chdir` and `os.fchdir`. A worker process imports this module before Django is set up."""

import os
from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from typing import Any


def install_chdir_hook(before_change: Callable[[], None]) -> None:
    """Call `before_change` before each change of directory, except through a function that is already imported."""
    for name in ("chdir", "fchdir"):
        if change_directory := getattr(os, name, None):
            setattr(os, name, _add_hook(change_directory, before_change))


def change_directory_without_hook(path: str) -> None:
    unwrap(os.chdir)(path)


def _add_hook(change_directory: Callable[..., None], before_change: Callable[[], None]) -> Callable[..., None]:
    @wraps(change_directory)
    def call_hook_and_change_directory(*args: Any, **kwargs: Any) -> None:
        before_change()
        change_directory(*args, **kwargs)

    return call_hook_and_change_directory
