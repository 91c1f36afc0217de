"""JobWatcher: one thread and one connection per store, shared by all callers in this process that wait for a job."""

import logging
import os
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress
from time import monotonic

from django_eddyq.conf import cache_per_settings
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.stores.notifications import Subscription, Topic, read_changed_jobs
from django_eddyq.stores.registry import get_store
from django_eddyq.stores.wakeup_socket import WakeupSocket
from django_eddyq.tasks.results.snapshots import JobSnapshot, WaitCondition, read_job_snapshots

logger = logging.getLogger("django_eddyq")

POLL_INTERVAL_SECONDS = 0.5
POLL_INTERVAL_WITHOUT_NOTIFICATIONS_SECONDS = 0.05
RETRY_DELAY_SECONDS = 0.25
IDLE_TIMEOUT_SECONDS = 2.0  # The thread and its connection end once there has been no waiter for this long.


class JobWatcher:
    """Resolves futures when their conditions are met. It reads jobs when notified, and polls them all as a fallback."""

    def __init__(self, store_name: str) -> None:
        self._store = get_store(store_name)
        self._database = get_store(DATABASE_STORE_NAME)
        self._lock = threading.Lock()
        self._waits: dict[Future[JobSnapshot], WaitCondition] = {}
        self._new_job_ids: set[str] = set()
        self._wakeup_socket: WakeupSocket | None = None
        self._last_used_at = 0.0

    def watch(self, condition: WaitCondition) -> Future[JobSnapshot]:
        """Return a future for the first snapshot that meets `condition`. Cancel the future to stop waiting."""
        future: Future[JobSnapshot] = Future()
        future.add_done_callback(self._remove_wait)
        with self._lock:
            self._waits[future] = condition
            self._new_job_ids.add(condition.job_id)
            if self._wakeup_socket is None:
                self._wakeup_socket = WakeupSocket()
                threading.Thread(
                    target=self._run_thread, args=[self._wakeup_socket], name="eddyq-waiters", daemon=True
                ).start()
            self._wakeup_socket.notify()
        return future

    def _remove_wait(self, future: Future[JobSnapshot]) -> None:
        with self._lock:
            self._waits.pop(future, None)
            self._last_used_at = monotonic()

    def _run_thread(self, wakeup_socket: WakeupSocket) -> None:
        with ExitStack() as stack:
            stack.callback(wakeup_socket.close)
            for store in {self._store, self._database}:
                stack.enter_context(store.use_dedicated_connection())
            while not self._stop_if_idle():
                try:
                    self._subscribe_and_watch(wakeup_socket)
                except StoreUnavailable:
                    # The jobs survive an outage, so the waits continue.
                    logger.debug("The store %r is unavailable.", self._store.name, exc_info=True)
                    self._sleep_before_retry(wakeup_socket)
                except Exception as error:
                    for future in self._copy_pending_waits():
                        with suppress(InvalidStateError):
                            future.set_exception(error)
                    self._sleep_before_retry(wakeup_socket)

    def _sleep_before_retry(self, wakeup_socket: WakeupSocket) -> None:
        wakeup_socket.wait(0)  # Discards pending wakeups, which would end the delay at once.
        wakeup_socket.wait(RETRY_DELAY_SECONDS)

    def _stop_if_idle(self) -> bool:
        """Return whether the thread is to exit. If so, the next `watch` starts another."""
        with self._lock:
            is_idle = not self._waits and monotonic() > self._last_used_at + IDLE_TIMEOUT_SECONDS
            if is_idle:
                self._wakeup_socket = None
            return is_idle

    def _copy_pending_waits(self) -> dict[Future[JobSnapshot], WaitCondition]:
        with self._lock:
            return dict(self._waits)

    def _subscribe_and_watch(self, wakeup_socket: WakeupSocket) -> None:
        with self._store.translate_store_errors():
            subscription = self._store.notifier.subscribe(Topic.WAITERS)
        try:
            self._watch_jobs(subscription, wakeup_socket)
        finally:
            subscription.close()

    def _watch_jobs(self, subscription: Subscription, wakeup_socket: WakeupSocket) -> None:
        """Resolve waits until there has been none for IDLE_TIMEOUT_SECONDS."""
        next_poll_at = earliest_poll_at = 0.0
        while self._waits or monotonic() <= self._last_used_at + IDLE_TIMEOUT_SECONDS:
            with self._lock:
                job_ids, self._new_job_ids = self._new_job_ids, set()
            started_at = monotonic()
            is_full_poll = started_at >= next_poll_at
            with self._store.translate_store_errors():
                notified = read_changed_jobs(subscription)
                job_ids |= notified.ids
                waits = self._copy_pending_waits()
                if not is_full_poll:
                    waits = {future: condition for future, condition in waits.items() if condition.job_id in job_ids}
                snapshots = self._read_snapshots(set(waits.values()))
            for future, condition in waits.items():
                if condition in snapshots and condition.is_met(snapshots[condition]):
                    with suppress(InvalidStateError):
                        future.set_result(snapshots[condition])
            now = monotonic()
            if is_full_poll:
                # Full polls take at most a third of the time.
                earliest_poll_at = now + 2 * (now - started_at)
                interval = (
                    POLL_INTERVAL_SECONDS if subscription.is_live else POLL_INTERVAL_WITHOUT_NOTIFICATIONS_SECONDS
                )
                next_poll_at = max(earliest_poll_at, now + interval)
            if notified.is_partial:
                next_poll_at = min(next_poll_at, earliest_poll_at)
            # The driver buffers notifications that arrive with a query's reply, and the socket is then not readable.
            # So sleep only after an iteration that made no query.
            if not waits:
                sources = [subscription] if subscription.is_live else []
                wakeup_socket.wait(min(next_poll_at - now, IDLE_TIMEOUT_SECONDS), *sources)

    def _read_snapshots(self, conditions: set[WaitCondition]) -> dict[WaitCondition, JobSnapshot]:
        if not conditions:
            return {}
        return read_job_snapshots(self._store.name, conditions, self._database.translate_store_errors)


@cache_per_settings
def _get_process_watcher(store_name: str, pid: int) -> JobWatcher:
    """`pid` is part of the cache key, because a forked child does not inherit the watcher's thread."""
    return JobWatcher(store_name)


def get_job_watcher(store_name: str) -> JobWatcher:
    return _get_process_watcher(store_name, os.getpid())
