"""Validates group names and unique keys, and hashes the keys."""

from hashlib import blake2b
from typing import Any
from uuid import UUID

from django_eddyq.domain import values
from django_eddyq.domain.jobs import JobAttributes

MAX_KEY_LENGTH = 1000


def normalize_group_name(value: Any, label: str) -> str:
    """Return `value` as a group name, "" for no group. `label` names the value in the ValueError."""
    return "" if value in (None, "") else values.parse_name(_stringify_primary_key(value), label)


def normalize_unique_key(value: Any, label: str) -> str:
    """Return `value` as a unique key, before hashing. `label` names the value in the ValueError."""
    key = _stringify_primary_key(value)
    if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_LENGTH:
        raise ValueError(
            f"{label} must be a string of 1 to {MAX_KEY_LENGTH} characters, not {values.abbreviate_repr(value)}."
        )
    return key


def _stringify_primary_key(value: Any) -> Any:
    return str(value) if type(value) in (int, UUID) else value


def hash_unique_key(task_name: str, key: str) -> str:
    """Return the stored form of `key`, which is specific to the task `task_name`."""
    return blake2b(f"{task_name}\n{key}".encode("utf-8", "surrogatepass"), digest_size=16).hexdigest()


def add_key_scope(attributes: JobAttributes, scope: str) -> JobAttributes:
    """Return `attributes` with a unique key that can only equal the keys of the same `scope`."""
    if not attributes.key:
        return attributes
    # No task's name is empty, so the result differs from every key without a scope.
    return attributes._replace(key=hash_unique_key(f"\n{attributes.key}", scope))
