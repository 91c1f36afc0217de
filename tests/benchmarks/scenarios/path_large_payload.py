"""Jobs that carry 100 KB of random text."""

from tests.benchmarks.measures import beside, enqueue
from tests.benchmarks.workload import RATE

LARGE = {"BENCH_TEXT_LENGTH": "100000"}
JOBS = 500


def measure_enqueue(trial):
    trial.variables |= LARGE
    return enqueue(trial, count=JOBS)


def measure_drain(trial):
    trial.variables |= LARGE
    return {RATE: trial.drain("def", trial.scaled(JOBS))}


VARIANTS = {"-enqueue": beside("enqueue", measure_enqueue), "-drain": beside("drain", measure_drain)}
