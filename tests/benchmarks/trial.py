"""One run of one workload for one contender, on an empty store: the steps that workloads are written in."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tests.benchmarks import ROOT, BenchmarkError, client, worker
from tests.benchmarks.contenders import Contender
from tests.benchmarks.ledger import Ledger
from tests.benchmarks.workload import SUPERVISOR_MEMORY, WORKER_MEMORY
from tests.support.proxy import Proxy

LEDGER_POLL = 0.003
STORE_POLL = 0.001
STALL_TIMEOUT = 60
SETTLE = 0.3
IDLE_WINDOW = 0.5
IDLE_CPU_SECONDS = 0.025


@dataclass
class Trial:
    contender: Contender
    python: str
    stores: dict[str, Any]
    directory: Path
    scale: float = 1
    eddyq: dict[str, Any] = field(default_factory=dict)  # for the EDDYQ setting of processes started later
    settings: dict[str, Any] = field(default_factory=dict)  # other Django settings, likewise
    variables: dict[str, str] = field(default_factory=dict)  # environment variables, likewise
    memory: dict[str, float] = field(default_factory=dict)

    @property
    def store(self) -> Any:
        """The one that holds the jobs."""
        return self.stores[self.contender.store]

    def scaled(self, count: int) -> int:
        # With fewer, a median would show the first call, which also connects.
        return max(5, round(count * self.scale))

    @property
    def backlog(self) -> int:
        return self.scaled(self.contender.backlog)

    def call(self, action: Callable[..., Any], **arguments: Any) -> Any:
        """Runs an action (see `client`) in a new process of the contender's."""
        command = [self.python, "-m", client.__name__, action.__module__, action.__name__, json.dumps(arguments)]
        done = subprocess.run(command, cwd=ROOT, env=self._environment(), capture_output=True, text=True, check=False)
        if done.returncode:
            raise BenchmarkError(f"{action.__name__} failed.\n{done.stderr}")
        return json.loads(done.stdout.splitlines()[-1])

    @contextmanager
    def through_proxy(self) -> Iterator[Proxy]:
        """Puts a proxy between the store and the processes started in the block."""
        port = urlsplit(self.store.url).port
        direct = self.variables
        with Proxy(port) as proxy:
            # On PostgreSQL the store is also the project's database.
            urls = {name: url for name, url in self._environment().items() if url == self.store.url}
            self.variables = direct | {name: url.replace(f":{port}/", f":{proxy.port}/") for name, url in urls.items()}
            yield proxy
        self.variables = direct

    def drain(self, kind: str, count: int, *options: str) -> float:
        """Jobs a second through a prefilled queue. `options` go to the worker."""
        self.call(client.enqueue_in_bulk, kind=kind, start=0, stop=count)
        return self.drain_prefilled(kind, count, *options)

    def drain_prefilled(self, kind: str, count: int, *options: str) -> float:
        if self.contender.analysed:
            self.store.update_statistics()
        with self.run_workers(kind, count, *options):
            finished = self.wait_until_finished()
        return count / (finished - min(self.ledger.starts))

    def drain_with_running_workers(self, start: int, stop: int) -> float:
        """Jobs a second for workers that are already running."""
        with ThreadPoolExecutor(1) as beside:
            # One call is one commit, so they meet a full queue. They may be done before the client has exited.
            enqueued = beside.submit(self.call, client.enqueue_in_bulk, kind="def", start=start, stop=stop, size=stop)
            try:
                finished = self.wait_until_finished()
            finally:
                enqueued.result()
        return (stop - start) / (finished - min(self.ledger.starts[start:]))

    @contextmanager
    def run_workers(
        self, kind: str, count: int, *options: str, workers: int = 1, has_unrecorded_jobs: bool = False
    ) -> Iterator[None]:
        """Runs workers, and afterwards checks that jobs 0 to `count - 1` each ran once and succeeded.

        `has_unrecorded_jobs` is for a store that also runs jobs which the ledger does not record.
        """
        path = self.directory / "ledger"
        self.ledger = Ledger.create(path, count)
        earlier = self.succeeded()
        manage = ["-m", "tests.benchmarks.project.manage"] if self.contender.django else []
        command = [self.python, *manage, *self.contender.worker, *options]
        environment = self._environment() | {"BENCH_LEDGER": str(path), "BENCH_KIND": kind}
        with ExitStack() as stack:
            self.workers = [
                stack.enter_context(
                    worker.running(command, environment | {"BENCH_WORKER": name}, self.directory / f"worker{name}.log")
                )
                for name in map(str, range(workers))
            ]
            self.worker = self.workers[0]
            yield
            self._check_alive()
            if not self.contender.is_peer:
                self.memory[SUPERVISOR_MEMORY], self.memory[WORKER_MEMORY] = self.worker.peak_megabytes()
        if wrong := count - bytes(self.ledger.runs).count(1):
            raise BenchmarkError(f"{wrong} of {count} jobs did not run exactly once.\n{self.worker.output()}")
        if self.contender.succeeded and not has_unrecorded_jobs and (succeeded := self.succeeded() - earlier) != count:
            raise BenchmarkError(f"The store shows {succeeded} of {count} jobs succeeded.\n{self.worker.output()}")

    def pickup_delays(self, first: int, spans: list[list[float]]) -> list[float]:
        """Milliseconds from enqueue to start, for the jobs from `first` on."""
        return [(start - began) * 1e3 for start, (began, _) in zip(self.ledger.starts[first:], spans, strict=True)]

    def warm_up(self, kind: str) -> None:
        """Passes job 0 through the worker, which is then known to be up and idle."""
        self.call(client.enqueue_singly, kind=kind, start=0, stop=1)
        self.wait_until_started(1)
        time.sleep(SETTLE)

    def wait_until_idle(self) -> None:
        """Until every worker has started up, which keeps it computing. A warm-up job would reach only one."""
        deadline = time.monotonic() + STALL_TIMEOUT
        while True:
            before = {each: each.cpu_seconds() for each in self.workers}
            self._pause(IDLE_WINDOW, deadline)
            if all(each.cpu_seconds() - used < IDLE_CPU_SECONDS for each, used in before.items()):
                return

    def wait_until_ready(self) -> None:
        """Until eddyq's command says that all its processes are up."""
        deadline = time.monotonic() + STALL_TIMEOUT
        while "Ready" not in self.worker.output():
            self._pause(LEDGER_POLL, deadline)

    def wait_until_finished(self) -> float:
        """When the store first showed every job finished. It is left alone until the last job has started."""
        self.wait_until_started(self.ledger.size)
        deadline = time.monotonic() + STALL_TIMEOUT
        while True:
            # A query answers for the moment it began, so what the last one costs is not counted.
            asked = time.monotonic()
            if not self.store.run_query(self.contender.unfinished):
                return asked
            self._pause(STORE_POLL, deadline)

    def wait_until_started(self, count: int) -> None:
        seen, deadline = 0, time.monotonic() + STALL_TIMEOUT
        while (reached := self.ledger.find_first_unstarted(seen)) < count:
            if reached > seen:
                seen, deadline = reached, time.monotonic() + STALL_TIMEOUT
            self._pause(LEDGER_POLL, deadline)

    def _pause(self, seconds: float, deadline: float) -> None:
        self._check_alive()
        if time.monotonic() > deadline:
            raise BenchmarkError(f"No progress for {STALL_TIMEOUT} s.\n{self.worker.output()}")
        time.sleep(seconds)

    def _check_alive(self) -> None:
        for each in self.workers:
            each.check_alive()

    def succeeded(self) -> int:
        return self.store.run_query(self.contender.succeeded) if self.contender.succeeded else 0

    def _environment(self) -> dict[str, str]:
        environment = os.environ | {"BENCH_CONTENDER": self.contender.name, "BENCH_URL": self.store.url}
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # pip has compiled the peers, but not the checkout.
        if self.contender.django:
            environment["DJANGO_SETTINGS_MODULE"] = "tests.benchmarks.project.settings"
            environment["BENCH_DATABASE_URL"] = self.stores[self.contender.database].url
            environment["BENCH_SETTINGS"] = json.dumps({"EDDYQ": self.eddyq, **self.settings})
        return environment | self.variables
