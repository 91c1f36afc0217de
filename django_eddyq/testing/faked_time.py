"""Detects freezegun and time-machine, and keeps event loops working under them."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from unittest import mock


def is_time_faked() -> bool:
    """Return whether time-machine or freezegun is active. Neither is imported unless the project has imported it."""
    time_machine = sys.modules.get("time_machine")
    is_travelling = time_machine is not None and time_machine.escape_hatch.is_travelling()
    return is_travelling or _get_active_freezegun() is not None


@contextmanager
def use_real_loop_time() -> Iterator[None]:
    """Keep the running event loop's timers working. freezegun stops time.monotonic(), so none would ever fire."""
    freezegun = _get_active_freezegun()
    if freezegun is None:
        yield
        return
    with mock.patch.object(asyncio.get_running_loop(), "time", freezegun.real_monotonic):
        yield


def _get_active_freezegun() -> ModuleType | None:
    freezegun = sys.modules.get("freezegun.api")
    return freezegun if freezegun and freezegun.freeze_factories else None
