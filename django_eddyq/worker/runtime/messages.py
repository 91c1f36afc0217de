"""The messages that are pickled over the pipe between `ChildProcess`, in the supervisor, and `WorkerProcess`.

A normal run is: Start, Started, Ready, Stop, Closing. This module is imported before `django.setup()`.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from django_eddyq.domain.workers import WorkerInfo, WorkerProblem
    from django_eddyq.worker.base.options import WorkerOptions
    from django_eddyq.worker.base.slot_table import JobKey
    from django_eddyq.worker.fetching.crash_isolation import SuspectGroup


# From the supervisor to the child


@dataclass(frozen=True)
class Start:
    """The first message. With a `suspect_group`, run only those jobs and then exit."""

    options: WorkerOptions
    info: WorkerInfo
    suspect_group: SuspectGroup | None


class Retire:
    """Claim no more jobs, and exit once the running ones have ended."""


class Stop:
    """Retire, and set `should_stop` for the running jobs."""


class Abort:
    """The grace period is over: cancel the async jobs, and do not wait for the others."""


@dataclass(frozen=True)
class CancelJob:
    """Stop this running job, whose cancellation a user has requested."""

    key: JobKey


@dataclass(frozen=True)
class AbandonJob:
    """Do not wait for this job before closing. It has not stopped after its timeout or cancellation."""

    key: JobKey


type SupervisorMessage = Start | Retire | Stop | Abort | CancelJob | AbandonJob


# From the child to the supervisor


@dataclass(frozen=True)
class SetupFailed:
    """Django could not be set up, and the process is about to exit."""

    error: str


class Started:
    """The worker's threads are running, so its lease must be renewed from now on."""


class Ready:
    """The worker has its rules and its leases, and can claim jobs."""


@dataclass(frozen=True)
class StoreStatusChanged:
    """The arguments of an OutageCallback, for the supervisor's OutageTracker."""

    store_name: str
    reporter_id: str
    cause: str | None


@dataclass(frozen=True)
class ProblemsChanged:
    """All of the worker's current problems, for its heartbeats."""

    problems: list[WorkerProblem]


@dataclass(frozen=True)
class IsolationRequested:
    """The worker has claimed these suspects, and each group needs an isolated process."""

    groups: list[SuspectGroup]


@dataclass(frozen=True)
class Retiring:
    """The worker has retired by its own decision, and needs a replacement."""

    reason: str


class Stopping:
    """The process itself has received a stop signal, so its grace period has begun."""


class Closing:
    """The worker stores no more outcomes, and is tearing down its resources."""


class KillRequested:
    """The worker has closed, but tasks are still running. The supervisor also kills the subprocesses of those tasks."""


type ChildMessage = (
    SetupFailed
    | Started
    | Ready
    | StoreStatusChanged
    | ProblemsChanged
    | IsolationRequested
    | Retiring
    | Stopping
    | Closing
    | KillRequested
)
