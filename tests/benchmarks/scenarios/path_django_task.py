"""A task declared with Django's own `@task`."""

from tests.benchmarks.measures import beside, enqueue
from tests.benchmarks.workload import RATE

SETTINGS = {"TASKS": {"default": {"BACKEND": "django_eddyq.TaskBackend"}}}


def measure_enqueue(trial):
    trial.settings |= SETTINGS
    return enqueue(trial, "django")


def measure_drain(trial):
    trial.settings |= SETTINGS
    return {RATE: trial.drain("django", trial.backlog)}


VARIANTS = {"-enqueue": beside("enqueue", measure_enqueue), "-drain": beside("drain", measure_drain)}
