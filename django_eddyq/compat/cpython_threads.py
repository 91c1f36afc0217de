"""Private and CPython-specific ways to inspect, interrupt and replace threads. Ids are `threading.get_ident()`."""

import ctypes
import dis
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import FrameType


def get_thread_frame(thread_id: int) -> FrameType | None:
    """Return the innermost frame of the thread, or None if it has ended."""
    return sys._current_frames().get(thread_id)


def set_async_exception(thread_id: int, exception_class: type[BaseException] | None) -> None:
    """Raise `exception_class` in the thread when it next executes Python code. None clears a pending exception."""
    exception = None if exception_class is None else ctypes.py_object(exception_class)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), exception)


def is_acquiring_lock(thread_id: int) -> bool:
    """Return whether the thread is entering or leaving a `with lock:` block, where an exception would leak the lock."""
    frame = get_thread_frame(thread_id)
    if frame is None:
        return False
    if frame.f_globals is vars(threading) and frame.f_code.co_name in ("__enter__", "__exit__"):
        return True
    # Python 3.14 delivers the exception after `with lock:` has acquired the lock, and before the block is protected.
    previous_opcode = frame.f_code.co_code[frame.f_lasti - 2]
    return sys.version_info < (3, 15) and dis.opname[previous_opcode] == "LOAD_SPECIAL"


def increment_max_workers(executor: ThreadPoolExecutor) -> None:
    """Let `executor` start one more thread."""
    executor._max_workers += 1
