"""Reconstructs each job, run and fault from the ledger and from the final state of the stores."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from math import inf
from typing import NamedTuple

from django_eddyq.domain.values import MICROS_PER_SECOND
from tests.soak import ATOMIC_QUEUE

CALLBACK, CHILD, TICK = "callback", "child", "tick"


class JobKind(NamedTuple):
    share: float = 1
    atomic: bool = False
    ends: str = "succeeded"
    delay: float = 0
    partitions: int = 0  # Its jobs fall into this many partitions. A partition is a group, or a unique key.
    cap: int | None = None
    rate: float | None = None
    burst: int | None = None
    unique: bool = False
    role: str | None = None  # CALLBACK, CHILD or TICK.
    timeout: float | None = None  # Its jobs always run past this.
    is_cancelled: bool = False  # Its producer tries to cancel each job.
    crashes: bool = False  # Every start kills its process.


class RunResult(StrEnum):
    DONE = "done"
    PLANNED = "planned"  # It failed on purpose, to be run again.
    DATABASE_ERROR = "database error"
    INTERRUPTED = "interrupted"


@dataclass(slots=True)
class Run:
    name: str
    pid: int
    began: float
    job: Job = field(repr=False, compare=False)
    ended: float = inf
    ending: str | None = None  # None if its process died first.


@dataclass(slots=True)
class Cancel:
    began: float
    in_transaction: bool
    ended: float = inf  # For one in a transaction, the time of the commit.
    is_accepted: bool = False


@dataclass(slots=True)
class Fault:
    name: str
    began: float
    takes_jobs: bool
    host: str | None = None  # None for every host.
    pid: int | None = None  # None for all of the host's processes.
    ended: float = inf  # A killed process never recovers.
    clock_step: float = 0  # Until the fault ends, the servers' clock is this many seconds ahead.
    lost_queues: Sequence[str] = ()  # The queues of a Redis store that loses data.
    is_total_loss: bool = False  # Otherwise the store loses only what was written during the fault.
    recovered: float = 0  # For a data loss, when the store had been restored from the outbox.


class StoredJob(NamedTuple):
    """A job as its store reports it."""

    state: str
    result: str | None = None
    claimant_pid: int | None = None  # The pid of the last worker to claim it.
    losses: tuple[tuple[int, float], ...] = ()  # The pid and time of each lost or stopped worker.
    poisoned: bool = False
    history_pids: tuple[int, ...] = ()  # For each start in its history, the pid of the worker that had the claim.
    is_history_full: bool = False  # Then entries may have been dropped from it.
    is_suspect: bool = False  # Lost often enough to run in an isolated process, under another process's claim.
    is_inferred: bool = False  # See data_loss.py.
    last_error: str = ""  # The message of the last entry in its history.


@dataclass(slots=True)
class Job:
    key: str
    kind: JobKind
    offered: float
    committed: bool
    partition: str | None = None
    queue: str | None = None
    cancel: Cancel | None = None
    key_owner: str | None = None  # For a unique job, the key of the job that its handle leads to.
    runs: list[Run] = field(default_factory=list)
    stored: list[StoredJob] = field(default_factory=list)
    effects: int = 0
    awaits: list[Job] = field(default_factory=list)  # A child's parents, or the members of a callback's batch.
    batch: list[Job] = field(default_factory=list, repr=False, compare=False)  # The members of its own.
    counts: list[tuple[int, int, int]] = field(default_factory=list)  # A callback's total, succeeded and failed.

    def is_stored_as(self, *states):
        return any(stored.state in states for stored in self.stored)

    @property
    def is_suspect(self):
        return any(stored.is_suspect for stored in self.stored)

    @property
    def expected_state(self):
        """The state that it should end in, unless its own cancel reaches it."""
        has_unsuccessful_parent = self.kind.role == CHILD and any(
            each.is_stored_as("failed", "cancelled") for each in self.awaits
        )
        return "cancelled" if has_unsuccessful_parent else self.kind.ends


@dataclass
class Evidence:
    jobs: dict[str, Job] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)  # Oldest first.
    hosts: dict[int, list[tuple[float, str]]] = field(default_factory=dict)  # Pids get reused, so with start times.
    process_errors: list[str] = field(default_factory=list)
    in_doubt_count: int = 0

    @property
    def committed(self):
        return [job for job in self.jobs.values() if job.committed]

    def list_partitions(self):
        """Return each partition's name, kind and jobs."""
        partitions = defaultdict(list)
        for job in self.committed:
            if job.partition:
                partitions[job.partition].append(job)
        return [(name, jobs[0].kind, jobs) for name, jobs in partitions.items()]

    @cached_property
    def clock_steps(self):
        return [fault for fault in self.faults if fault.clock_step]

    @cached_property
    def data_losses(self):
        return [fault for fault in self.faults if fault.lost_queues]

    def get_highest_store_time(self, time):
        """Return the highest time that the servers' clock can have shown by ``time`` on the ledger's clock."""
        return max([self._get_store_time(time), *(peak for ended, peak in self._clock_peaks if ended <= time)])

    @cached_property
    def _clock_peaks(self):
        return [(step.ended, self._get_store_time(step.ended)) for step in self.clock_steps]

    def _get_store_time(self, time):
        return time + sum(step.clock_step for step in self.clock_steps if step.began <= time <= step.ended)

    def get_data_losses(self, queue):
        return [loss for loss in self.data_losses if queue in loss.lost_queues]

    def get_host(self, pid, time):
        return next((host for since, host in reversed(self.hosts.get(pid, [])) if since <= time), None)

    def get_faults(self, job, pid, time):
        """Return the faults that could reach ``job`` in the process that had ``pid`` at ``time``.

        A clock step is never among them, since it must not harm any job.
        """
        host, is_suspect = self.get_host(pid, time), job.is_suspect
        return [
            fault
            for fault in self.faults
            if fault.host in (None, host)
            # A suspect depends on two of the host's processes: the one that runs it and the one that claimed it.
            and (fault.pid in (None, pid) or is_suspect)
            and (not fault.lost_queues or job.queue in fault.lost_queues)
            and not fault.clock_step
        ]

    def get_run_faults(self, run):
        return self.get_faults(run.job, run.pid, run.began)

    def is_claimed_by(self, run, pid):
        """Return whether the worker ``pid`` can have held the claim of ``run``."""
        if run.job.is_suspect:
            return self.get_host(run.pid, run.began) == self.get_host(pid, run.began)
        return run.pid == pid


def build_job_key(offer, index):
    return f"{offer}.{index}"


def build_tick_key(schedule, micros):
    return f"{schedule}@{micros}"


def build_evidence(entries, kinds, committed_offers, stored, effects, get_job_key):
    """``stored`` is pairs of a key and a StoredJob, and ``effects`` has a key for each row that atomic tasks left.

    ``get_job_key`` returns the key of the job that an id leads to, or None.
    """
    evidence, runs, faults = Evidence(), {}, {}

    def job(key):
        # Ticks are not offered. One counts as committed once its schedule is known to have passed it.
        if "@" in key and key not in evidence.jobs:
            queue, _, micros = key.partition("@")  # Each schedule is named after its queue.
            evidence.jobs[key] = Job(key, kinds[TICK], int(micros) / MICROS_PER_SECOND, committed=False, queue=queue)
        return evidence.jobs[key]

    acknowledged = {entry.data["offer"] for entry in entries if entry.event == "committed"}
    for event, pid, _, time, data in entries:
        match event:
            case "offer":
                offer, commits = data["offer"], data["commits"]
                evidence.in_doubt_count += commits and offer not in acknowledged
                committed = commits and (offer in acknowledged or offer in committed_offers)
                for index, (kind, partition) in enumerate(zip(data["kinds"], data["partitions"], strict=True)):
                    key = build_job_key(offer, index)
                    queue = ATOMIC_QUEUE if kinds[kind].atomic else data["queue"]
                    evidence.jobs[key] = Job(key, kinds[kind], time, committed, partition, queue)
            case "handles":
                for key, job_id in data["ids"].items():
                    evidence.jobs[key].key_owner = get_job_key(job_id)
            case "awaits":
                waiter = job(data["key"])
                waiter.awaits = [job(key) for key in data["others"]]
                for member in waiter.awaits if waiter.kind.role == CALLBACK else ():
                    member.batch = waiter.awaits
            case "counts":
                job(data["key"]).counts.append(tuple(data["counts"]))
            case "ticks":
                for micros in range(data["first"], data["until"], data["every"]):
                    job(build_tick_key(data["schedule"], micros)).committed = True
            case "start":
                run = runs[data["run"]] = Run(data["run"], pid, time, job(data["key"]))
                run.job.runs.append(run)
            case "end":
                run = runs[data["run"]]
                run.ended, run.ending = time, data["ending"]
            case "cancel":
                job(data["key"]).cancel = Cancel(time, data["in_transaction"])
            case "cancel ended":
                cancel = job(data["key"]).cancel
                cancel.ended, cancel.is_accepted = time, data["is_accepted"]
            case "fault":
                faults[data["number"]] = Fault(began=time, **{name: data[name] for name in data.keys() - {"number"}})
            case "healed":
                faults[data["number"]].ended = faults[data["number"]].recovered = time
            case "recovered":
                faults[data["number"]].recovered = time
            case "process":
                evidence.hosts.setdefault(pid, []).append((time, data["host"]))
            case "process error":
                evidence.process_errors.append(data["message"])
    evidence.faults = list(faults.values())
    for key, stored_job in stored:
        job(key).stored.append(stored_job)
    for key, count in Counter(effects).items():
        evidence.jobs[key].effects = count
    return evidence
