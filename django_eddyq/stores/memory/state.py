"""The data that the memory store's components share, and the lock that makes each of their operations atomic."""

import os
import threading
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Concatenate, NamedTuple

from django_eddyq.domain.jobs import JobRecord
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.domain.workers import WorkerInfo
from django_eddyq.stores.memory.dependencies import resolve_dependencies
from django_eddyq.stores.memory.dependency_graph import DependencyGraph
from django_eddyq.stores.memory.subscription import MemorySubscription
from django_eddyq.stores.memory.table import JobTable
from django_eddyq.stores.notifications import WorkerNotification


class WorkerLease(NamedTuple):
    worker: WorkerInfo
    renewed_at: int


@dataclass
class StoredStream:
    claim_token: int  # Of the attempt that writes it.
    first_offset: int  # The offset of items[0]. Earlier items expired while the job wrote nothing.
    items: list[str] = field(default_factory=list)
    progress: str = ""
    expires_at: int = 0


class MemoryState:
    """All of a store's data. `reset` replaces the attributes, so components must not keep references to them."""

    def __init__(
        self, get_time: Callable[[], int], notify_workers: Callable[[Collection[WorkerNotification]], None]
    ) -> None:
        self.get_time = get_time
        self.notify_workers = notify_workers
        self.reset()

    def reset(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.operation_depth = 0  # The number of nested `atomic` calls in the thread that holds the lock.
        self.graph = DependencyGraph()
        self.table = JobTable(self.graph, self.get_time, self.notify_workers)
        # By limiter name, when its hold ends. By bucket name, when the token bucket is full.
        self.limiter_times: dict[str, int] = {}
        self.streams: dict[str, StoredStream] = {}  # By job id.
        self.reader_offsets: dict[str, dict[Hashable, int]] = {}  # By job id, then by reader.
        self.exceptions: dict[str, BaseException] = {}  # By job id, oldest first.
        self.leases: dict[str, WorkerLease] = {}  # By worker id.
        self.leader = ""
        self.leadership_expires_at = 0
        self.attempt_counts: dict[tuple[int, int, str], AttemptCounts] = {}  # By period, bucket start and queue.
        self.subscriptions: set[MemorySubscription] = set()

    def delete_job(self, job: JobRecord) -> None:
        """Delete `job` with its stream and its exception."""
        self.table.delete(job)
        self.streams.pop(job.id, None)
        self.exceptions.pop(job.id, None)


class MemoryComponent:
    """The base class of the memory store's implementation of each interface."""

    def __init__(self, state: MemoryState) -> None:
        self.state = state


def atomic[C: MemoryComponent, **P, T](method: Callable[Concatenate[C, P], T]) -> Callable[Concatenate[C, P], T]:
    """Run `method` under the store's lock. The outermost call also updates the affected batches and dependents."""

    @wraps(method)
    def call_atomically(component: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        state = component.state
        if state.pid != os.getpid():
            state.reset()  # Otherwise a forked child would run its parent's jobs a second time.
        with state.lock:
            state.operation_depth += 1
            try:
                result = method(component, *args, **kwargs)
                if state.operation_depth == 1 and state.graph.has_unresolved_changes:
                    resolve_dependencies(state.table, state.graph, state.get_time, state.notify_workers)
                return result
            finally:
                state.operation_depth -= 1

    return call_atomically
