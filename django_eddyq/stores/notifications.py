"""Notifications that wake workers and result waiters. They only reduce latency: polling alone is correct.

The enum values are the wire format, which workers of earlier releases share during a rolling deploy.
"""

from collections.abc import Collection, Sequence
from enum import Enum, StrEnum
from typing import NamedTuple

MAX_NOTIFIED_IDS = 100
ALL_JOBS_PAYLOAD = "*"


class Topic(StrEnum):
    """Who receives a notification."""

    WORKERS = "news"
    WAITERS = "ends"  # Callers of result() and stream().


class StoreEvent(Enum):
    """A change that workers act on. No value can be a queue's name, since names contain no comma."""

    JOB_SCHEDULED = ","  # A job is scheduled, or there is other work for `promote_due_jobs`.
    CAPACITY_FREED = ",,"  # A job under a concurrency cap has ended.
    RULES_CHANGED = ",,,"  # A limit or a pause has changed.


type WorkerNotification = StoreEvent | str
"""An event, or the name of a queue that has ready jobs."""

_EVENTS_BY_PAYLOAD = {event.value: event for event in StoreEvent}


class ChangedJobs(NamedTuple):
    """The jobs that have finished, or whose streams have grown."""

    ids: set[str]
    is_partial: bool  # True if a sender had too many ids to list, so any job may have changed.


class Subscription:
    """Receives the payloads of one topic. This base class receives none, so its user polls."""

    is_live = False  # Whether notifications are delivered.
    shares_connection = False  # If True, the replies to the thread's other calls can carry notifications.
    throttle_seconds = 0.0  # How long a sender may suppress repeats after a notification.

    def fileno(self) -> int:
        """Return a file descriptor that is readable when `read` has payloads. Requires `is_live`."""
        raise NotImplementedError

    def read(self) -> Collection[str]:
        """Return the payloads received since the last call, without blocking."""
        return ()

    def close(self) -> None:
        """Unsubscribe."""


class Notifier:
    """Publishes and subscribes to a store's notifications. This base class discards them."""

    def publish(self, topic: Topic, payloads: Collection[str]) -> None:
        """Send `payloads` to the subscribers of `topic`, after the current transaction (if any) has committed."""

    def subscribe(self, topic: Topic = Topic.WORKERS) -> Subscription:
        """Subscribe on the calling thread's dedicated connection. Call it again after StoreUnavailable."""
        return Subscription()

    def notify_workers(self, notifications: Collection[WorkerNotification]) -> None:
        """Wake the workers that wait for these queues or events."""
        self.publish(Topic.WORKERS, [item.value if isinstance(item, StoreEvent) else item for item in notifications])

    def notify_waiters(self, ids: Sequence[str]) -> None:
        """Wake the callers that wait for the jobs `ids` to finish or to yield."""
        self.publish(Topic.WAITERS, [" ".join(ids) if len(ids) <= MAX_NOTIFIED_IDS else ALL_JOBS_PAYLOAD])


def read_worker_notifications(subscription: Subscription) -> list[WorkerNotification]:
    """Return what a subscription to Topic.WORKERS has received since the last call."""
    return [_EVENTS_BY_PAYLOAD.get(payload, payload) for payload in subscription.read()]


def read_changed_jobs(subscription: Subscription) -> ChangedJobs:
    """Return what a subscription to Topic.WAITERS has received since the last call."""
    ids = {job_id for payload in subscription.read() for job_id in payload.split()}
    return ChangedJobs(ids - {ALL_JOBS_PAYLOAD}, is_partial=ALL_JOBS_PAYLOAD in ids)
