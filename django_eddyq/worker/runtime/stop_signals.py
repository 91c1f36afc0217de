"""Handles SIGTERM and SIGINT in the supervisor and its children. This module is imported before `django.setup()`."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django_eddyq.compat.multiprocessing_tracker import start_resource_tracker

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def handle_stop_signals(on_signal: Callable[[], None]) -> Iterator[None]:
    """Call `on_signal` for each stop signal inside the block. It has no effect outside the main thread."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {number: signal.signal(number, lambda *_: on_signal()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@contextmanager
def block_stop_signals() -> Iterator[None]:
    """Mask the stop signals inside the block.

    A child that is started there inherits the mask, so a signal to the process group stays pending until the child
    has called `record_stop_signals`.
    """
    if sys.platform == "win32":
        yield
        return
    start_resource_tracker()  # Otherwise the first spawn starts it, which clears the mask.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def record_stop_signals() -> list[int]:
    """Install a child's handlers, and unmask the signals. Return the list to which received signals are appended."""
    received_signals: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, frame: received_signals.append(received))
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        # With the inherited handler, a task's multiprocessing.Pool could not terminate its processes.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    return received_signals
