"""A store with a round trip of 2 ms, through a delaying proxy. The proxy's own work is part of the figures."""

from functools import partial

from tests.benchmarks.measures import beside, bulk, drain, enqueue, pickup

ONE_WAY_DELAY = 0.001


def build_distant_workload(measure, trial):
    with trial.through_proxy() as proxy:
        proxy.delay = ONE_WAY_DELAY
        return measure(trial)


_MEASURES = {"enqueue": partial(enqueue, count=500), "bulk": bulk, "drain": drain, "pickup": pickup}
VARIANTS = {f"-{name}": beside(name, partial(build_distant_workload, measure)) for name, measure in _MEASURES.items()}
