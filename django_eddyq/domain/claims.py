"""The records that a worker exchanges with a store to claim jobs and to store the results of their attempts.

Times are microseconds since 1970 on the store's clock.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.limits import NO_RULES, Rules

# The leading fields of JobRecord, which a claim reads from the store. The worker already knows the others.
CLAIMED_FIELDS = JobRecord._fields[: JobRecord._fields.index("queue")]

ClaimedRow = Sequence[Any]
"""A row that starts with one job's CLAIMED_FIELDS. It stays the driver's object, since most jobs need no JobRecord."""

# Indexes into a ClaimedRow.
ID_INDEX = CLAIMED_FIELDS.index("id")
TASK_INDEX = CLAIMED_FIELDS.index("task")
PAYLOAD_INDEX = CLAIMED_FIELDS.index("payload")
OPTIONS_INDEX = CLAIMED_FIELDS.index("options")
LOSSES_INDEX = CLAIMED_FIELDS.index("losses")
GROUP_INDEX = CLAIMED_FIELDS.index("group")
RUN_AT_INDEX = CLAIMED_FIELDS.index("run_at")


class ClaimRequest(NamedTuple):
    """A worker's request to move ready jobs of one queue to running."""

    queue: str
    limit: int  # The maximum number of jobs.
    worker: str  # The worker's id.
    token: int  # The fencing token: unique to this request, and required to store its jobs' results and streams.
    rules: Rules = NO_RULES  # The limits and pauses to enforce.
    # How many jobs the worker can start immediately. The rest of `limit` is prefetch, which excludes rate-limited jobs.
    startable: int = 1000
    lifo: bool = False  # Whether to take the newest jobs first.


class ClaimResult(NamedTuple):
    """A store's reply to a ClaimRequest."""

    rows: Sequence[ClaimedRow]  # The claimed jobs, in the order in which to start them.
    now: int  # The store's time.
    has_more: bool  # Whether an immediate further claim may find jobs.
    retry_delay: float | None = None  # Seconds until a rate limit or a group's snooze lets another job start.
    is_blocked: bool = False  # Whether a concurrency cap makes ready jobs wait for a running job to end.
    is_capped: bool = False  # Whether `rows` count towards a concurrency cap, so blocked workers await their end.


class RunningJob(NamedTuple):
    """A running job and its claim."""

    id: str
    claim: int  # The claim's fencing token.
    queue: str
    worker: str  # The id of the worker that claimed it.
    cancel_requested: bool


JobSuccess = tuple[str, int, int, int, str]
"""A successful attempt: the job id, claim token, start time, finish time and encoded result."""


class StateTransition(NamedTuple):
    """Any end of a claim other than success. A job with `cancel_requested` is cancelled instead of requeued."""

    id: str  # The job's id.
    claim: int  # The fencing token. The transition has no effect unless the job is running under it.
    queue: str
    state: State  # The new state. READY keeps the job's `run_at`, and so its position in the queue.
    delay: int = 0  # For SCHEDULED: the microseconds until the job is due.
    attempts: int = 0  # Added to the job's `attempts`.
    losses: int = 0  # Added to the job's `losses`.
    history: str | None = None  # Replaces the job's stored history, unless it is None.
    hold: str = ""  # A group in which no job may start during `delay`, or "".


class QueuePoll(NamedTuple):
    """The work that a store has for the polled queues."""

    ready_queues: Sequence[str]  # The queues that have ready jobs.
    next_due_delay: float | None  # Seconds until the earliest scheduled job is due. None if there is none.
    has_pending_callbacks: bool  # Whether an ended batch has an unreleased callback in another store.
