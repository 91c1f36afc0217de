"""What is measured, and its targets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tests.benchmarks.contenders import Contender

MAIN_STORES = ("postgres", "redis")

RATE = "jobs/s"
SUPERVISOR_MEMORY = "supervisor peak MB"
WORKER_MEMORY = "worker peak MB"

PLAIN_DRAIN = "own plain drain"
BEST_PEER = "best peer"


@dataclass(frozen=True)
class Target:
    figure: str
    at_least: float | None = None
    at_most: float | None = None
    against: str | None = None  # a peer, a workload, BEST_PEER or PLAIN_DRAIN: the bound is then on the ratio

    @property
    def is_bounded(self) -> bool:
        """An unbounded target only shows a figure beside a baseline."""
        return self.at_least is not None or self.at_most is not None

    def is_met(self, value: float) -> bool:
        return (self.at_least is None or value >= self.at_least) and (self.at_most is None or value <= self.at_most)


MEMORY_TARGETS = (Target(SUPERVISOR_MEMORY, at_most=80), Target(WORKER_MEMORY, at_most=80))


@dataclass(frozen=True)
class Workload:
    run: Callable[[Any], dict[str, float]]  # takes a Trial, returns figures by their units
    targets: tuple[Target, ...] = ()
    kind: str = "def"  # contenders without this kind of handler are skipped
    peers: bool = False
    portable: bool = False  # also runs on SQLite and MariaDB
    store: str | None = None  # if it makes sense on one store only
    big: bool = False  # takes minutes, so runs only when asked for

    def applies_to(self, contender: Contender) -> bool:
        return (
            self.kind in contender.kinds
            and (self.peers or not contender.is_peer)
            and (self.portable or contender.store in MAIN_STORES)
            and self.store in (None, contender.store)
        )
