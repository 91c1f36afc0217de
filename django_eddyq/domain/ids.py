"""Client-generated ids for jobs and batches. They sort by creation time, and within a process by creation order.

An id is hexadecimal: 13 digits of microseconds since 1970, a hyphen, 12 digits that are random for each process,
5 digits of a counter, and 2 digits that number the ids which share all of the above.
"""

import os
import re
import time
from collections.abc import Iterator
from functools import cache
from itertools import count

_CLIENT_ID = re.compile("[0-9a-f]{13}-[0-9a-f]{19}")
_SUFFIXES = [f"{index:02x}" for index in range(256)]


@cache
def _get_id_source(pid: int) -> tuple[str, Iterator[int]]:
    """Return the random token and the counter of process `pid`.

    The cache is keyed by `pid` because a fork from C, as in uWSGI, runs no at-fork hook.
    """
    return os.urandom(6).hex(), count()


if hasattr(os, "register_at_fork"):
    # In a new PID namespace, or once the parent has exited, a descendant can have the same pid.
    os.register_at_fork(after_in_child=_get_id_source.cache_clear)


def generate_ids(id_count: int) -> list[str]:
    process_token, counter = _get_id_source(os.getpid())
    ids: list[str] = []
    while len(ids) < id_count:
        prefix = f"{time.time_ns() // 1000:013x}-{process_token}{next(counter) & 0xFFFFF:05x}"
        ids += [prefix + suffix for suffix in _SUFFIXES[: id_count - len(ids)]]
    return ids


def is_client_id(text: str) -> bool:
    return _CLIENT_ID.fullmatch(text) is not None
