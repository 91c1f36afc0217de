"""One finding of `health()`, and its severity."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNHEALTHY = "unhealthy"


@dataclass(frozen=True)
class Problem:
    status: Status
    code: str
    message: str
    subject: str = ""  # The queue, store, schedule, worker or job concerned.
