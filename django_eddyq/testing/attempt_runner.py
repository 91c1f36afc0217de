"""Runs one attempt in the test's thread, and isolates the test's transaction from it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context
from time import monotonic_ns
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.test import TestCase

from django_eddyq.compat.django_db import get_atomic_depth, list_on_commit_hooks, truncate_on_commit_hooks
from django_eddyq.domain.claims import StateTransition
from django_eddyq.testing.faked_time import use_real_loop_time
from django_eddyq.worker.execution.attempt import Attempt, AttemptResult
from django_eddyq.worker.execution.connections.connection_cleanup import roll_back_atomic_blocks

POSTGRESQL_TRANSACTION_FAILED = 3  # libpq's PQTRANS_INERROR.


def run_attempt(attempt: Attempt) -> AttemptResult:
    """Run `attempt` and the on_commit hooks that it registers, and return its result."""
    timeout_ns = attempt.execution_config.timeout_ns
    attempt.started_at_ns = monotonic_ns()
    attempt.deadline_ns = timeout_ns and attempt.started_at_ns + timeout_ns
    result: AttemptResult = None
    try:
        with ExitStack() as stack:
            for connection in connections.all():
                if connection.in_atomic_block:
                    stack.enter_context(_simulate_commit(connection))
            result = _run_and_close_atomic_blocks(attempt)
    except Exception as error:
        # An on_commit hook raised it. In a worker it would have been raised inside the task.
        if not isinstance(result, StateTransition):
            result = attempt.handle_failure(error)
    return result


def _run_and_close_atomic_blocks(attempt: Attempt) -> AttemptResult:
    """Run `attempt` in an empty context, and roll back the atomic blocks that its task leaves open."""
    initial_depths = {connection: get_atomic_depth(connection) for connection in connections.all()}

    def has_open_blocks() -> bool:
        return any(get_atomic_depth(connection) > depth for connection, depth in initial_depths.items())

    try:
        if attempt.execution_config.is_async:
            return Context().run(async_to_sync(_run_async), attempt, has_open_blocks)
        return Context().run(attempt.run, has_open_blocks)
    finally:
        for connection, depth in initial_depths.items():
            roll_back_atomic_blocks(connection, depth)


async def _run_async(attempt: Attempt, has_open_blocks: Callable[[], bool]) -> AttemptResult:
    async def handle_task_end(attempt: Attempt) -> bool:
        if timer:
            timer.cancel()
        return has_open_blocks()

    def cancel_at_timeout(task: asyncio.Task[Any]) -> None:
        attempt.deadline_ns = 1  # In the past, even if time.monotonic() is frozen.
        task.cancel()

    timer = None
    timeout = attempt.execution_config.timeout
    attempt.thread_usage = True  # Its synchronous calls run in the test's thread.
    with use_real_loop_time():
        if timeout and (task := asyncio.current_task()):
            timer = asyncio.get_running_loop().call_later(timeout, cancel_at_timeout, task)
        try:
            return await attempt.arun(handle_task_end)
        finally:
            # Each async job has an event loop of its own here, and async resources cannot outlive their loop.
            await attempt.claim.worker_context.resources.close_async_resources()


@contextmanager
def _simulate_commit(connection: Any) -> Iterator[None]:
    """Run the block in a savepoint that contains its database errors, and then run its on_commit hooks."""
    initial_hook_count = len(list_on_commit_hooks(connection))
    try:
        with (
            TestCase.captureOnCommitCallbacks(using=connection.alias, execute=True),
            transaction.atomic(connection.alias),
        ):
            yield
            # A failed statement outside the ORM's own atomic blocks leaves PostgreSQL's transaction unusable.
            is_postgresql = connection.vendor == "postgresql"
            if is_postgresql and connection.connection.info.transaction_status == POSTGRESQL_TRANSACTION_FAILED:
                transaction.set_rollback(True, connection.alias)
    finally:
        # Otherwise the test's own captureOnCommitCallbacks would run the hooks again.
        truncate_on_commit_hooks(connection, initial_hook_count)
