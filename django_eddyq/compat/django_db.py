"""Undocumented parts of Django's querysets and transaction handling."""

from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet


def delete_without_signals(rows: QuerySet[Any]) -> int:
    """Delete `rows` in one statement, and return how many. delete() would load them for signal receivers."""
    return rows._raw_delete(rows.db) or 0


def list_on_commit_hooks(connection: Any) -> list[Callable[[], object]]:
    """Return the on_commit callbacks of the open transaction, in order. Django drops those that are rolled back."""
    return [hook for _savepoint_ids, hook, _is_robust in connection.run_on_commit]


def truncate_on_commit_hooks(connection: Any, count: int) -> None:
    """Discard all but the first `count` on_commit callbacks of the open transaction."""
    del connection.run_on_commit[count:]


def get_atomic_depth(connection: Any) -> int:
    """Return the number of atomic blocks that are open on `connection`."""
    return len(connection.atomic_blocks)


def is_in_test_transaction(connection: Any) -> bool:
    """Return whether `connection` is in the transaction that a Django TestCase rolls back."""
    return any(block._from_testcase for block in connection.atomic_blocks)
