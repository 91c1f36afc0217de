"""Finds the thread that holds the GIL of another process, with the private module behind `python -m asyncio ps`."""

from contextlib import suppress
from importlib import import_module


def find_gil_holder(pid: int) -> int | None:
    """Return the native id of that thread, or None if no thread holds the GIL or the system forbids the inspection.

    It reads the memory of the process `pid`, so it also works while that process is unresponsive.
    """
    with suppress(Exception):
        unwinder = import_module("_remote_debugging").RemoteUnwinder(pid, only_active_thread=True)
        for entry in unwinder.get_stack_trace():
            # Python 3.14 returns threads, and 3.15 groups them by interpreter.
            for thread in getattr(entry, "threads", [entry]):
                return int(thread.thread_id)
    return None
