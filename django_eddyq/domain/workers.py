"""What a worker process reports with each heartbeat, and the JSON that its lease stores.

Times are microseconds since 1970 on the store's clock.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from django_eddyq.domain.format_version import require_format_version

FORMAT_VERSION = 1

# The stored key of each field of WorkerInfo, in stored order. A field can be renamed, but its key cannot.
STORED_KEYS_BY_FIELD = {
    "id": "id",
    "host": "host",
    "pid": "pid",
    "queues": "queues",
    "threads": "threads",
    "async_slots": "async_slots",
    "problems": "problems",  # Optional: release 0.1.0 does not write it.
}
# A WorkerProblem is stored as an array of these fields.
STORED_PROBLEM_FIELDS = ("code", "subject", "detail")


class WorkerProblem(NamedTuple):
    """A condition that prevents a worker from making progress."""

    code: str  # Such as "store_error". `health()` has a message for each code.
    subject: str  # The affected store's name or job's id, or "".
    detail: str = ""  # The cause, such as an error message.


@dataclass(frozen=True)
class WorkerInfo:
    """The description of a worker process."""

    # "host:pid:random", shared with the worker's isolated processes. It identifies the lease, and is the `worker` of
    # the jobs that it claims.
    id: str
    host: str
    pid: int
    queues: tuple[str, ...]  # The queues that it serves.
    threads: int  # How many `def` jobs it can run at once.
    async_slots: int  # How many `async def` jobs it can run at once.
    problems: tuple[WorkerProblem, ...] = ()

    def to_json(self) -> str:
        fields = {field: getattr(self, field) for field in STORED_KEYS_BY_FIELD}
        fields["problems"] = [_serialize_problem(problem) for problem in self.problems]
        return json.dumps({key: fields[field] for field, key in STORED_KEYS_BY_FIELD.items()})

    @classmethod
    def from_json(cls, text: str) -> WorkerInfo:
        """Ignore unknown keys, which a newer release may write. Raise UnsupportedFormatError for a later version."""
        stored = json.loads(text)
        require_format_version(stored, FORMAT_VERSION, "worker info")
        fields = {field: stored[key] for field, key in STORED_KEYS_BY_FIELD.items() if key in stored}
        fields["queues"] = tuple(fields["queues"])
        fields["problems"] = tuple(map(_parse_problem, fields.get("problems", ())))
        return cls(**fields)


def _serialize_problem(problem: WorkerProblem) -> list[str]:
    return [getattr(problem, field) for field in STORED_PROBLEM_FIELDS]


def _parse_problem(stored: list[str]) -> WorkerProblem:
    return WorkerProblem(**dict(zip(STORED_PROBLEM_FIELDS, stored, strict=False)))


class HeartbeatResult(NamedTuple):
    """A store's reply to a lease renewal."""

    now: int  # The store's time.
    unknown_worker_ids: Sequence[str]  # The workers that had no lease before this heartbeat.
