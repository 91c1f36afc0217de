"""Runs workloads, taking the contenders in turn so that a slow period affects all of them."""

import sys
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tests.benchmarks import BenchmarkError, client, environments
from tests.benchmarks.contenders import Contender
from tests.benchmarks.results import Results
from tests.benchmarks.trial import Trial
from tests.benchmarks.workload import Workload


def run(contenders: list[Contender], workloads: dict[str, Workload], runs: int, scale: float) -> Results:
    pythons = {contender.name: environments.get_contender_python(contender) for contender in contenders}
    results = Results(contenders, workloads)
    results.packages = {name: environments.versions(python) for name, python in pythons.items()}
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        servers = {
            store: stack.enter_context(import_module(f"tests.benchmarks.stores.{store}").serve())
            for store in {store for contender in contenders for store in contender.stores}
        }
        results.servers = [server.version for server in servers.values()]
        for name, workload in workloads.items():
            contenders_on_store = [contender for contender in contenders if workload.applies_to(contender)]
            for number in range(1, runs + 1):
                for contender in contenders_on_store:
                    label = f"{name}, {contender.name}, run {number}"
                    create_trial = partial(Trial, contender, pythons[contender.name], directory=directory, scale=scale)
                    try:
                        figures = _measure(workload, servers, contender, create_trial)
                    except BenchmarkError as error:
                        results.failures.append(f"{label}: {error}")
                        print(results.failures[-1], file=sys.stderr)
                    else:
                        results.add(name, contender.name, figures)
                        summary = ", ".join(f"{value:,.1f} {figure}" for figure, value in figures.items())
                        print(f"{label}: {summary}", file=sys.stderr)
    return results


def _measure(
    workload: Workload, servers: dict[str, Any], contender: Contender, create_trial: partial[Trial]
) -> dict[str, float]:
    stores: dict[str, Any] = {}

    def install(name: str, empty: Any) -> None:
        create_trial(stores | {name: empty}).call(client.install)

    with ExitStack() as stack:
        for name in contender.stores:
            stores[name] = stack.enter_context(servers[name].create_empty_store(contender.name, partial(install, name)))
        trial = create_trial(stores)
        return workload.run(trial) | trial.memory
