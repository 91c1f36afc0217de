"""The records that describe jobs to and from a store. Times are microseconds since 1970 on the store's clock."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from django_eddyq.domain.class_paths import to_stored_path
from django_eddyq.domain.history import get_latest_error


class State(StrEnum):
    """The state of a job."""

    SCHEDULED = "scheduled"  # Not due yet.
    WAITING = "waiting"  # For its parents or, as a callback, for its batch to end.
    READY = "ready"  # Due, and not claimed yet.
    RUNNING = "running"  # Claimed by a worker.
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


NOT_STARTED_STATES = (State.SCHEDULED, State.WAITING, State.READY)
UNFINISHED_STATES = (*NOT_STARTED_STATES, State.RUNNING)
FINISHED_STATES = (State.SUCCEEDED, State.FAILED, State.CANCELLED)


class JobAttributes(NamedTuple):
    """Everything about a new job except its arguments. Jobs that are enqueued with the same options share an instance.

    Each field needs a stored key in serialization.py. The stored form omits default values, so they must not change.
    """

    queue: str
    task: str  # The task's stored name.
    priority: int = 0  # Higher runs first.
    group: str = ""  # The group whose limits apply, or "".
    not_before: int = 0  # The earliest time at which it is due.
    delay: int = 0  # The minimum microseconds from the enqueue until it is due.
    options: str = ""  # A JSON object of the options that override the task's, or "".
    tags: str = ""  # See `pack_tags`.
    metadata: str = ""  # A dict, encoded by codec.py, or "".
    keep: int | None = None  # The microseconds to keep it after it has finished. None uses the queue's retention.
    batch: str = ""  # The id of the batch that it is a member of, or "".
    after: str = ""  # Its parents, separated by spaces, or AFTER_BATCH_END. See batches.py.
    debounce: bool = False  # Whether a later enqueue with the same `key` replaces its arguments and due time.
    key: str = ""  # The hashed unique key, or "". It is last because it alone tends to differ between jobs.

    def get_due_time(self, now: int) -> int:
        return max(self.not_before, now + self.delay)

    def get_initial_state(self, now: int) -> str:
        if self.after:
            return "waiting"
        # A debounced job always starts as scheduled, because promotion is what waits for its running predecessor.
        return "scheduled" if self.debounce or self.get_due_time(now) > now else "ready"


def pack_tags(tags: Sequence[str]) -> str:
    """Return each tag as a JSON string between two line breaks, so that a store can find one by substring search."""
    return "\n".join(["", *map(json.dumps, tags), ""]) if tags else ""


def unpack_tags(packed: str) -> list[str]:
    return [json.loads(line) for line in packed.split("\n") if line]


NewJob = tuple[JobAttributes, str]
"""A job to enqueue: its attributes and its payload (the encoded arguments)."""


class EnqueueResult(NamedTuple):
    """A store's reply to an enqueue."""

    ids: Sequence[str]  # One for each given job, in order.
    now: int  # The store's time.
    # For each job that was a duplicate, by its index: the existing job that owns the unique key.
    duplicates: Mapping[int, JobRecord] = MappingProxyType({})


class JobRecord(NamedTuple):
    """A stored job. Stores build it by position."""

    id: str
    task: str  # The task's stored name.
    payload: str  # `[args, kwargs]`, encoded by codec.py.
    options: str  # This, `tags` and `metadata` are as in JobAttributes.
    tags: str
    metadata: str
    # How many times its process crashed while running it, or its worker's lease expired while it was claimed.
    # These are not included in `attempts`.
    losses: int
    attempts: int  # How many attempts have ended.
    forgiven: int | None  # `attempts` at the last manual retry, which `max_attempts` excludes. None if never retried.
    priority: int  # Higher runs first.
    group: str  # "" if it has none.
    history: str  # See history.py. "" if it has had no error.
    enqueued_at: int
    run_at: int  # When it is or was due.
    # A claim reads only the fields above. See CLAIMED_FIELDS.
    queue: str
    state: str  # A State value.
    worker: str = ""  # The id of the worker that claimed it last.
    claim: int | None = None  # The fencing token of its claim, while it is running.
    started_at: int | None = None  # When its latest attempt started.
    finished_at: int | None = None  # When it reached a finished state.
    result: str = ""  # The return value, encoded by codec.py. "" unless it has succeeded.
    cancel_requested: bool = False  # Whether it was cancelled while it was running.
    key: str | None = None  # The hashed unique key.
    debounce: bool = False  # As in JobAttributes.
    batch: str | None = None  # The id of the batch that it is a member of.


def build_job_record(job_id: str, job: NewJob, now: int) -> JobRecord:
    """Return the record that `job` has when it is enqueued at the time `now`."""
    attributes, payload = job
    # Every enqueue calls this, and positional construction is several times faster than keywords.
    return JobRecord._make(
        (
            job_id,
            attributes.task,
            payload,
            attributes.options,
            attributes.tags,
            attributes.metadata,
            0,  # losses
            0,  # attempts
            None,  # forgiven
            attributes.priority,
            attributes.group,
            "",  # history
            now,  # enqueued_at
            attributes.get_due_time(now),
            attributes.queue,
            attributes.get_initial_state(now),
            "",  # worker
            None,  # claim
            None,  # started_at
            None,  # finished_at
            "",  # result
            False,  # cancel_requested
            attributes.key or None,
            attributes.debounce,
            attributes.batch or None,
        )
    )


@dataclass(frozen=True)
class JobFilter:
    """Selects the jobs that match every field that is set."""

    queue: str | None = None
    task: str | None = None  # A task's stored name.
    states: tuple[str, ...] = ()  # Any of these.
    tag: str | None = None
    group: str | None = None
    batch: str | None = None  # A batch's id.
    error: str | None = None  # The latest exception's class path. It is converted to the path that histories store.
    since: int | None = None  # Enqueued at or after this time.
    until: int | None = None  # Enqueued before this time.
    task_aliases: tuple[str, ...] = ()  # Other stored names that match `task`.

    def __post_init__(self) -> None:
        if self.error is not None:
            object.__setattr__(self, "error", to_stored_path(self.error))

    def matches_job(self, job: JobRecord) -> bool:
        return (
            self.queue in (None, job.queue)
            and (self.since is None or self.since <= job.enqueued_at)
            and (self.until is None or job.enqueued_at < self.until)
            and (self.error is None or self.error == to_stored_path(get_latest_error(job.history)[0]))
            and (self.task in (None, job.task) or job.task in self.task_aliases)
            and self.batch in (None, job.batch)
            and self.group in (None, job.group)
            and (not self.states or job.state in self.states)
            and (self.tag is None or pack_tags([self.tag]) in job.tags)
        )


@dataclass
class QueueStats:
    """The number of a queue's stored jobs in each state."""

    scheduled: int = 0
    waiting: int = 0
    ready: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    retrying: int = 0  # The scheduled and ready jobs that have had a failed attempt.
    oldest_ready_age: float | None = None  # Seconds since the oldest ready job became due. None if none is ready.
    at_least: frozenset[str] = frozenset()  # The states whose counts are lower bounds, because counting stopped early.

    def __add__(self, other: QueueStats) -> QueueStats:
        counts = {str(name): getattr(self, name) + getattr(other, name) for name in (*State, "retrying")}
        ages = [age for age in (self.oldest_ready_age, other.oldest_ready_age) if age is not None]
        return QueueStats(**counts, oldest_ready_age=max(ages, default=None), at_least=self.at_least | other.at_least)
