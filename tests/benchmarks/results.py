"""The figures of every run, and whether they meet the targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import median

from tests.benchmarks.contenders import Contender
from tests.benchmarks.measures import PLAIN
from tests.benchmarks.workload import BEST_PEER, MEMORY_TARGETS, PLAIN_DRAIN, Target, Workload


@dataclass(frozen=True)
class Verdict:
    workload: str
    contender: str
    target: Target
    figure: float
    baseline: float = 1

    @property
    def value(self) -> float:
        return self.figure / self.baseline

    @property
    def met(self) -> bool:
        return self.target.is_met(self.value)


@dataclass
class Results:
    contenders: list[Contender]
    workloads: dict[str, Workload]
    runs: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)  # workload, figure, contender
    failures: list[str] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)
    packages: dict[str, dict[str, str]] = field(default_factory=dict)

    def add(self, workload: str, contender: str, figures: dict[str, float]) -> None:
        for figure, value in figures.items():
            self.runs.setdefault(workload, {}).setdefault(figure, {}).setdefault(contender, []).append(value)

    def median(self, workload: str, figure: str, contender: str) -> float | None:
        values = self.runs.get(workload, {}).get(figure, {}).get(contender)
        return median(values) if values else None

    def verdicts(self) -> Iterator[Verdict]:
        """One for each target whose figures this run produced."""
        for subject in (contender for contender in self.contenders if not contender.is_peer):
            for name, workload in self.workloads.items():
                for target in workload.targets:
                    value, baseline = self.median(name, target.figure, subject.name), self._base(name, target, subject)
                    if value is not None and baseline:
                        yield Verdict(name, subject.name, target, value, baseline)
            for target in MEMORY_TARGETS:
                peaks = [
                    (peak, name)
                    for name, figures in self.runs.items()
                    for peak in figures.get(target.figure, {}).get(subject.name, [])
                ]
                if peaks:
                    peak, name = max(peaks)
                    yield Verdict(f"worst: {name}", subject.name, target, peak)

    def _base(self, workload: str, target: Target, subject: Contender) -> float | None:
        if target.against is None:
            return 1
        if target.against == PLAIN_DRAIN:
            return self.median(PLAIN, target.figure, subject.name)
        if target.against in self.workloads:
            return self.median(target.against, target.figure, subject.name)
        figures = [
            self.median(workload, target.figure, peer.name)
            for peer in self.contenders
            if peer.is_peer and peer.store == subject.store and target.against in (peer.name, BEST_PEER)
        ]
        best = max if target.at_least else min
        return best(filter(None, figures), default=None)
