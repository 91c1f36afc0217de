"""The private exit hook of `threading`, which `concurrent.futures` also uses."""

import threading
from collections.abc import Callable


def register_before_thread_shutdown(callback: Callable[[], None]) -> None:
    """Call `callback` when the interpreter exits. Unlike an `atexit` hook, it can still start threads and executors."""
    threading._register_atexit(callback)  # type: ignore[attr-defined]
