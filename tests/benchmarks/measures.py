"""The measures that every contender takes."""

from collections.abc import Callable
from functools import partial
from statistics import median

from tests.benchmarks import client
from tests.benchmarks.trial import Trial
from tests.benchmarks.workload import RATE, Target, Workload

SINGLE_ENQUEUES = 2_000
PICKUPS = 100
PICKUP_INTERVAL = 0.020


def enqueue(trial: Trial, kind: str = "def", count: int = SINGLE_ENQUEUES) -> dict[str, float]:
    return measure_median_call(trial.call(client.enqueue_singly, kind=kind, start=0, stop=trial.scaled(count)))


def measure_median_call(spans: list[list[float]]) -> dict[str, float]:
    return {"µs": median(after - before for before, after in spans) * 1e6}


def bulk(trial: Trial) -> dict[str, float]:
    return {RATE: trial.backlog / trial.call(client.time_bulk, count=trial.backlog)}


def drain(trial: Trial) -> dict[str, float]:
    return {RATE: trial.drain("def", trial.backlog)}


def drain_async(trial: Trial) -> dict[str, float]:
    return {RATE: trial.drain("async", trial.backlog)}


def pickup(trial: Trial) -> dict[str, float]:
    kind, stop = trial.contender.pickup_kind, 1 + trial.scaled(PICKUPS)
    with trial.run_workers(kind, stop):
        trial.warm_up(kind)
        spans = trial.call(client.enqueue_singly, kind=kind, start=1, stop=stop, interval=PICKUP_INTERVAL)
        trial.wait_until_finished()
    return {"ms": median(trial.pickup_delays(1, spans))}


def _build_ratio_target(figure: str, bound: str, **ratios: float) -> tuple[Target, ...]:
    """Each target holds eddyq on the store of the peer that it names."""
    return tuple(Target(figure, against=peer, **{bound: ratio}) for peer, ratio in ratios.items())


def beside(measure: str, run: Callable[[Trial], dict[str, float]], store: str | None = None) -> Workload:
    """A workload with no target, whose figure is shown beside that of a plain measure."""
    return Workload(run, (Target(MEASURES[measure].targets[0].figure, against=measure),), store=store)


_measure = partial(Workload, peers=True, portable=True)
PLAIN = "drain"
MEASURES = {
    "enqueue": _measure(enqueue, _build_ratio_target("µs", "at_most", pgqueuer=1, huey=1)),
    "bulk": _measure(bulk, _build_ratio_target(RATE, "at_least", pgqueuer=2, bullmq=5)),
    PLAIN: _measure(drain, _build_ratio_target(RATE, "at_least", pgqueuer=3, dramatiq=10)),
    "drain-async": _measure(drain_async, _build_ratio_target(RATE, "at_least", pgqueuer=2, dramatiq=10), kind="async"),
    "pickup": _measure(pickup, _build_ratio_target("ms", "at_most", pgqueuer=0.5, huey=1)),
}
