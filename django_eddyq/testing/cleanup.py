"""Reverts, when a test ends, what the test helpers have changed for it."""

import inspect
from collections.abc import Callable
from unittest import TestCase

_cleanups: list[Callable[[], None]] = []


def add_test_cleanup(cleanup: Callable[[], None]) -> None:
    """Call `cleanup` when the current test ends or, if this is called from a class method, when its class does."""
    _cleanups.append(cleanup)
    # unittest has no API for the current test, so the call stack is searched. Under pytest the plugin runs cleanups.
    frame = inspect.currentframe()
    while frame is not None:
        test = frame.f_locals.get("self")
        if isinstance(test, TestCase):
            test.addCleanup(run_cleanups)
            return
        test_class = frame.f_locals.get("cls")
        if isinstance(test_class, type) and issubclass(test_class, TestCase):
            test_class.addClassCleanup(run_cleanups)
            return
        frame = frame.f_back


def run_cleanups() -> None:
    """Call and remove every registered cleanup, the latest first."""
    while _cleanups:
        _cleanups.pop()()
