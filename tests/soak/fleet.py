"""The processes under test, each kept running as a service manager would."""

import time
from contextlib import ExitStack

from tests.soak import HOST_VARIABLE, SABOTAGE_VARIABLE
from tests.support.ledger import record_event
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.support.workers import WorkerLauncher

PROCESSES = (2, 1, 1)  # Of each worker host.
PRODUCERS = 2
# Shorter than the slow jobs, so that a shutdown both drains and requeues.
RUNWORKERS = ("manage.py", "runworkers", "--threads", 6, "--grace", 0.5)


class Host:
    """One command with its own network. Every start has a new name, so a fault explains nothing about the next."""

    def __init__(self, role, arguments, launch, proxies):
        self.proxies = proxies
        self.is_under_fault = False  # By a fault that is not over.
        self.expected_exit = None
        self._role = role
        self._arguments = arguments
        self._launch = launch
        self._start_count = 0
        self._process_stack = ExitStack()
        self._start()

    @property
    def is_up(self):
        self._was_ready = self._was_ready or "Ready" in self.process.output
        return self._was_ready and self.expected_exit is None and self.process.running

    def restart_if_exited(self):
        if not self.process.running:
            self.check_exit()
            self._start()

    def check_exit(self):
        if (code := self.process.returncode) != self.expected_exit:
            record_event("process error", message=f"{self.name} exited with {code}: {self.process.output[-500:]}")
        if "Internal error" in self.process.output:
            record_event("process error", message=f"{self.name} logged an internal error")
        self.kill()

    def kill(self):
        # Once for each start: by the end of a long run, a dead process's id may belong to another.
        self._process_stack.close()

    def _start(self):
        self._start_count += 1
        self.name = f"{self._role}-{self._start_count}"
        self.expected_exit, self._was_ready = None, False
        self.process = self._launch(self._process_stack, self.name, self._arguments(self.name), self.proxies)


class Fleet:
    def __init__(self, stack, setup, directory, options):
        self.setup = setup
        self._timers = []

        def launch(process_stack, name, arguments, proxies):
            (directory / name).mkdir()
            launcher = process_stack.enter_context(WorkerLauncher(directory / name))
            env = {
                "DJANGO_SETTINGS_MODULE": "tests.soak.settings",
                HOST_VARIABLE: name,
                SABOTAGE_VARIABLE: options.sabotage,
            }
            return launcher.start_python(*arguments, env=env, **setup.route(*(proxy.port for proxy in proxies)))

        def host(role, arguments):
            started = Host(role, arguments, launch, [stack.enter_context(Proxy(each.port)) for each in setup.servers])
            stack.callback(started.kill)
            return started

        self.workers = [
            host(f"worker{index}", lambda name, count=count: (*RUNWORKERS, "--processes", count))
            for index, count in enumerate(PROCESSES)
        ]
        self.producers = [
            host(f"producer{index}", lambda name: ("-m", "tests.soak.producer", name, options.seed, *options.kinds))
            for index in range(PRODUCERS)
        ]

    @property
    def is_healthy(self):
        return not self._timers and all(host.is_up for host in self.workers + self.producers)

    def call_later(self, seconds, action):
        self._timers.append((time.monotonic() + seconds, action))

    def run_timers_and_restart_hosts(self):
        """Run the timers that are due, and restart what has exited."""
        for timer in sorted(self._timers, key=lambda timer: timer[0]):
            if timer[0] <= time.monotonic():
                self._timers.remove(timer)
                timer[1]()
        for host in self.workers + self.producers:
            if not host.is_under_fault:
                host.restart_if_exited()

    def wait(self, condition, message, timeout=120):
        return wait_until(
            lambda: self.run_timers_and_restart_hosts() or condition(), timeout, message=message, interval=0.01
        )

    def pause(self, seconds):
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() >= until, "time to pass")

    def choose_host(self, hosts, random, *, spare_count=0):
        """Return a random running host, once ``spare_count`` others are running too."""

        def list_candidates():
            up = [host for host in hosts if host.is_up and not host.is_under_fault]
            return len(up) > spare_count and up

        return random.choice(self.wait(list_candidates, "hosts to come back"))
