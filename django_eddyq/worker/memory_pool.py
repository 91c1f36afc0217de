"""Runs the memory store's jobs on threads of the enqueuing process, from its first job until the process exits."""

import os
import threading
import time
from functools import partial
from typing import Any

from django.core.signals import setting_changed

from django_eddyq.compat.threading_shutdown import register_before_thread_shutdown
from django_eddyq.conf import WATCHED_SETTINGS, cache_per_settings, get_config
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import get_store
from django_eddyq.tasks.base.local_workers import get_locally_served_queues
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.base.options import DEFAULT_GRACE_SECONDS
from django_eddyq.worker.fetching.claim_requests import can_start_within
from django_eddyq.worker.in_process import Workers

DRAIN_POLL_INTERVAL_SECONDS = 0.01


class MemoryWorkerPool:
    """Owns the `Workers` that are started automatically for one memory store in one process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._queues = [name for name, queue in get_config().queues.items() if queue.store == MEMORY_STORE_NAME]
        self._workers: Workers | None = None
        self._has_drained = False
        self._lock = threading.Lock()

    def ensure_workers(self, queues: set[str]) -> None:
        """Start the workers, unless they are running or the caller's own `Workers` serve all of `queues`."""
        if self._has_drained:
            logger.error("The process is exiting, so a job just enqueued on the memory store will not run.")
        with self._lock:
            if self._workers is None and not queues <= get_locally_served_queues():
                self._workers = Workers(self._queues, threads=get_config().memory.threads).__enter__()
                register_before_thread_shutdown(partial(self._drain_at_exit, os.getpid()))
                setting_changed.connect(self._stop_on_setting_change, weak=False)

    def _stop_on_setting_change(self, *, setting: str, **kwargs: Any) -> None:
        # A test has overridden the settings, so a new store has replaced this one.
        if self._workers and setting in WATCHED_SETTINGS:
            setting_changed.disconnect(self._stop_on_setting_change)
            workers, self._workers = self._workers, None
            workers.__exit__()

    def _drain_at_exit(self, owner_pid: int) -> None:
        """Wait for the remaining jobs, and stop the workers. A forked process inherits this hook, but no threads."""
        if owner_pid != os.getpid() or self._workers is None:
            return
        deadline = time.monotonic() + DEFAULT_GRACE_SECONDS
        while True:
            with self._store.jobs.lock_backlog():
                if not self._has_work_before(deadline):
                    self._has_drained = True
                    break
            time.sleep(DRAIN_POLL_INTERVAL_SECONDS)
        self._workers.__exit__()
        self._log_dropped_jobs()

    def _has_work_before(self, deadline: float) -> bool:
        """Return whether a job is running, can start soon, or is due (as a retry may be) before `deadline`."""
        ready_queues, next_due_delay, has_pending_callbacks = self._store.claims.poll_queues(self._queues)
        remaining_seconds = max(0, deadline - time.monotonic())
        return (
            any(self._can_start_soon(queue) for queue in ready_queues)
            or (next_due_delay is not None and next_due_delay <= remaining_seconds)
            or (has_pending_callbacks and remaining_seconds > 0)
            or bool(self._store.claims.list_running_jobs())
        )

    def _can_start_soon(self, queue: str) -> bool:
        # The worker reads the rules only once it has seen a job. Until then, assume that none is blocked.
        rules = self._workers and self._workers.rules
        return not rules or can_start_within(self._store, queue, rules, DEFAULT_GRACE_SECONDS)

    def _log_dropped_jobs(self) -> None:
        queue_stats = self._store.stats.count_jobs_by_state().values()
        if scheduled_count := sum(stats.scheduled for stats in queue_stats):
            logger.warning(
                "The process is exiting, so %d scheduled job(s) of the memory store will not run.", scheduled_count
            )
        if blocked_count := sum(stats.ready for stats in queue_stats):
            logger.warning(
                "The process is exiting, so %d job(s) of the memory store that a pause or a limit blocks will not run.",
                blocked_count,
            )


@cache_per_settings
def _get_pool(store: Store, pid: int) -> MemoryWorkerPool:
    """`pid` is part of the cache key, so that a forked process gets its own pool."""
    return MemoryWorkerPool(store)


def start_memory_workers(store: Store, queues: set[str]) -> None:
    """Called whenever jobs for `queues` are enqueued on the memory `store`."""
    # A store from before a settings override can still receive a push from an on_commit hook.
    if get_config().memory.autostart and store is get_store(MEMORY_STORE_NAME):
        _get_pool(store, os.getpid()).ensure_workers(queues)
