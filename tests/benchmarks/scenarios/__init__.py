"""One module per scenario, named after it. It has a `WORKLOAD`, or `VARIANTS`: workloads by the end of their names."""

from importlib import import_module
from pkgutil import iter_modules

from tests.benchmarks.workload import Workload


def load() -> dict[str, Workload]:
    found = {}
    for info in iter_modules(__path__):
        module = import_module(f"{__name__}.{info.name}")
        for ending, workload in (getattr(module, "VARIANTS", None) or {"": module.WORKLOAD}).items():
            found[info.name.replace("_", "-") + ending] = workload
    return found
