"""A use of asgiref that depends on its implementation."""

from concurrent.futures import Executor
from contextlib import suppress
from contextvars import Context

from asgiref.sync import ThreadSensitiveContext


def set_thread_sensitive_executor(context: Context, executor: Executor) -> None:
    """Run on `executor` the thread-sensitive `sync_to_async` calls that are made in `context` or a later copy of it."""
    # `__aenter__` sets context variables and never suspends, so one `send` completes it without an event loop.
    with suppress(StopIteration):
        context.run(ThreadSensitiveContext(executor=executor).__aenter__().send, None)
