"""Records which queues the `with Workers():` blocks of this process serve."""

import os
from collections.abc import Iterable

# For each active worker: its process id and its queues. A forked child inherits the entries but not the threads.
_workers: dict[object, tuple[int, frozenset[str]]] = {}


def register_local_worker(worker: object, queues: Iterable[str]) -> None:
    _workers[worker] = os.getpid(), frozenset(queues)


def unregister_local_worker(worker: object) -> None:
    _workers.pop(worker, None)


def get_locally_served_queues() -> set[str]:
    served_queues: set[str] = set()
    for pid, queues in _workers.copy().values():
        if pid == os.getpid():
            served_queues |= queues
    return served_queues
