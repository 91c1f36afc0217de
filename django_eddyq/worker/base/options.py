"""The options of a worker, as given to `runworkers` or `Workers()`."""

import secrets
import socket
from dataclasses import dataclass
from typing import Any

from django_eddyq.conf import get_config
from django_eddyq.conf.parser import parse_name_list
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.domain.values import sanitize_text
from django_eddyq.domain.workers import WorkerInfo

DEFAULT_THREADS = 8
DEFAULT_ASYNC_SLOTS = 100
DEFAULT_GRACE_SECONDS = 25.0  # Seconds.
MAX_SLOTS = 5000  # The upper bound of `threads`, and of `async_slots`.


@dataclass(frozen=True)
class WorkerOptions:
    queues: tuple[str, ...]
    threads: int = DEFAULT_THREADS  # How many `def` jobs run at once.
    async_slots: int = DEFAULT_ASYNC_SLOTS  # How many `async def` jobs run at once.
    grace: float = DEFAULT_GRACE_SECONDS  # The seconds that running jobs get to finish at shutdown.
    max_jobs: int | None = None  # The process is replaced after this many jobs.
    max_memory: int | None = None  # The process is replaced above this resident size, in megabytes.

    @property
    def slot_count(self) -> int:
        """How many jobs run at once. Each occupies one slot: first come those of the threads, then the async ones."""
        return self.threads + self.async_slots

    def create_worker_info(self, pid: int) -> WorkerInfo:
        """Return the description of a new worker in the process `pid`, with a unique id "host:pid:random"."""
        host = sanitize_text(socket.gethostname(), 200)
        short_host = host.split(".")[0][:60]
        worker_id = f"{short_host}:{pid}:{secrets.token_hex(3)}"
        return WorkerInfo(worker_id, host, pid, self.queues, self.threads, self.async_slots)


def resolve_queues(names: Any, option_name: str) -> tuple[str, ...]:
    """Return the queues in `names`, or all declared queues if it is None. Errors refer to `option_name`."""
    if names is None:
        return tuple(get_config().queues)
    queues = parse_name_list(names, option_name)
    if not queues:
        raise ValueError(f"{option_name} names no queue. Leave it out to serve all of them.")
    for queue in queues:
        if queue not in get_config().queues:
            raise ValueError(get_config().format_undeclared_queue_error(queue))
    return queues


def resolve_shared_queues(names: Any, option_name: str) -> tuple[str, ...]:
    """Like `resolve_queues`, but without the queues of the memory store, which a separate process cannot serve.

    Raise ValueError if `names` includes such a queue, or if no other queue is declared.
    """
    queues = resolve_queues(names, option_name)
    memory_queues = [queue for queue in queues if get_config().get_queue(queue).store == MEMORY_STORE_NAME]
    if memory_queues and (names is not None or len(memory_queues) == len(queues)):
        raise ValueError(
            f"Queue {memory_queues[0]!r} is on the memory store, so its jobs run in the process that enqueues them. "
            "Give it another STORE to run it here."
        )
    return tuple(queue for queue in queues if queue not in memory_queues)
