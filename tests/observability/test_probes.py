"""The liveness and readiness probes for Kubernetes, Docker and systemd."""

import http.client
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from django.core.management import CommandError, call_command

from django_eddyq import probe
from django_eddyq.observability.probe_server import parse_address
from tests.support.processes import REPOSITORY_ROOT
from tests.support.waiting import wait_until
from tests.testapp.tasks import gated, note

LIVE, READY = (200, "live"), (200, "ready")


class ProbedCommand:
    """A running command with an HTTP probe and a probe file."""

    def __init__(self, workers, directory, *arguments, **options):
        self.file = directory / "probe"
        self.process = workers.start_command(*arguments, "--probe-address", 0, "--probe-file", self.file, **options)
        self.port = wait_until(self._list_listening_ports)[0]

    def _list_listening_ports(self):
        assert self.process.running, self.process.format_report()
        sockets = psutil.Process(self.process.pid).net_connections()
        listening = [entry.laddr for entry in sockets if entry.status == psutil.CONN_LISTEN]
        assert {address.ip for address in listening} <= {"127.0.0.1"}
        return [address.port for address in listening]

    def get(self, path, method="GET"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=10)
        try:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode().strip()
        finally:
            connection.close()

    def wait_for_response(self, path, expected, timeout=30):
        wait_until(lambda: self.get(path) == expected, timeout, message=f"{path} to return {expected}", interval=0.1)


def run_probe_command(probe_name, file, *python_options):
    command = [sys.executable, *python_options, "-m", "django_eddyq.probe", probe_name, file]
    completed = subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY_ROOT, check=False)
    return completed.returncode, (completed.stdout + completed.stderr).strip()


@pytest.fixture
def systemd():
    """A fake of systemd's end of NOTIFY_SOCKET."""
    # Not tmp_path, which can be too long for a socket's address.
    with tempfile.TemporaryDirectory() as directory, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"{directory}/notify")
        listener.settimeout(30)
        yield listener


def receive_until(systemd, line):
    lines = []
    while line not in lines:
        lines += systemd.recv(1000).decode().split("\n")
    return lines


@pytest.mark.extended
@pytest.mark.stores("sqlite")
def test_a_draining_worker_is_live_but_not_ready(store, workers, ledger, tmp_path, systemd):
    env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": 10_000_000}
    worker = ProbedCommand(workers, tmp_path, "runworkers", env=env)
    assert "WATCHDOG=1" in receive_until(systemd, "READY=1")
    assert (worker.get("/livez"), worker.get("/readyz/?from=test")) == (LIVE, READY)
    assert (worker.get("/readyz", "HEAD"), worker.get("/")[0]) == ((200, ""), 404)
    wait_until(lambda: probe.read_status(worker.file).ready)
    assert run_probe_command("ready", worker.file) == (0, "ready")
    gated.enqueue()
    ledger.wait_for_entries("started")

    # A client that sends nothing blocks neither other probes nor the exit.
    with socket.create_connection(("127.0.0.1", worker.port)):
        worker.process.send_signal(signal.SIGTERM)
        receive_until(systemd, "STATUS=draining")
        assert (worker.get("/livez"), worker.get("/readyz")) == (LIVE, (503, "not ready: draining"))
        wait_until(lambda: not probe.read_status(worker.file).ready)
        assert (run_probe_command("live", worker.file), run_probe_command("ready", worker.file)) == (
            (0, "live"),
            (1, "not ready: draining"),
        )
        ledger.open_gate()
        assert worker.process.wait() == 0

    assert not list(tmp_path.glob("*probe*"))
    assert f"http://127.0.0.1:{worker.port}/livez" in worker.process.output
    assert "GET" not in worker.process.output


@pytest.mark.extended
@pytest.mark.stores("postgres", "redis")
def test_a_store_that_is_unresponsive_or_down_fails_readiness_only(store, workers, ledger, tmp_path, proxy, configure):
    configure(LEASE=5)
    worker = ProbedCommand(workers, tmp_path, "runworkers", **store.get_proxy_options(proxy))
    worker.wait_for_response("/readyz", READY)

    store_name, start_outage = (
        ("redis", proxy.refuse_connections) if store.name == "redis" else ("database", proxy.drop_traffic)
    )
    start_outage()
    worker.wait_for_response("/readyz", (503, f"not ready: the store {store_name!r} is unavailable"), timeout=10)
    assert worker.get("/livez") == LIVE
    proxy.restore()

    worker.wait_for_response("/readyz", READY)
    note.enqueue()
    ledger.wait_for_entries("ran")


@pytest.mark.stores("postgres")
def test_a_scheduler_is_live_while_it_waits_for_the_database(store, workers, tmp_path, proxy):
    proxy.refuse_connections()
    scheduler = ProbedCommand(workers, tmp_path, "runscheduler", **store.get_proxy_options(proxy))
    scheduler.process.wait_for_output("Waiting for the database")
    assert (scheduler.get("/livez"), scheduler.get("/readyz")) == (LIVE, (503, "not ready: starting"))
    assert probe.read_status(scheduler.file) == probe.STARTING_STATUS

    proxy.restore()
    scheduler.wait_for_response("/readyz", READY)
    proxy.refuse_connections()
    scheduler.wait_for_response("/readyz", (503, "not ready: the store 'database' is unavailable"))


@pytest.mark.stores("redis")
def test_a_store_that_holds_none_of_its_queues_does_not_count(store, workers, tmp_path, proxy, configure):
    configure(QUEUES={"mail": {"STORE": "database"}})
    proxy.refuse_connections()
    worker = ProbedCommand(workers, tmp_path, "runworkers", "--queues", "mail", **store.get_proxy_options(proxy))
    worker.process.wait_until_ready().wait_for_output("The store 'redis' is unavailable")
    assert worker.get("/readyz") == READY


@pytest.mark.extended
@pytest.mark.stores("sqlite")
def test_an_unresponsive_supervisor_fails_liveness(store, workers, ledger, tmp_path, configure, systemd):
    configure(LEASE=2)
    logging = {
        "version": 1,
        "handlers": {"blocking": {"class": "tests.observability.handlers.BlockingHandler"}},
        "loggers": {"django_eddyq": {"handlers": ["blocking"], "level": "INFO"}},
    }
    env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": 10_000_000}
    worker = ProbedCommand(workers, tmp_path, "runworkers", "--max-jobs", 1, settings={"LOGGING": logging}, env=env)
    receive_until(systemd, "READY=1")

    note.enqueue()
    reason = "the supervisor has been stuck for over 5 s"
    receive_until(systemd, f"STATUS={reason}")
    assert (worker.get("/livez"), worker.get("/readyz")) == (
        (503, f"not live: {reason}"),
        (503, f"not ready: {reason}"),
    )
    wait_until(lambda: not probe.read_status(worker.file).live)
    systemd.settimeout(1)
    with pytest.raises(TimeoutError):
        systemd.recv(1000)

    ledger.open_gate("log")
    worker.wait_for_response("/livez", LIVE)
    worker.wait_for_response("/readyz", READY)


@pytest.mark.extended
@pytest.mark.stores("sqlite")
def test_a_worker_whose_processes_cannot_start_is_not_ready(store, workers, tmp_path):
    worker = ProbedCommand(workers, tmp_path, "runworkers")
    worker.wait_for_response("/readyz", READY)
    (settings,) = tmp_path.glob("*.settings")
    settings.unlink()
    os.kill(worker.process.get_child_pids()[0], signal.SIGKILL)

    worker.wait_for_response("/readyz", (503, "not ready: no worker process is running"))
    assert worker.get("/livez") == LIVE


@pytest.mark.stores("sqlite")
def test_no_port_is_opened_by_default(store, workers):
    scheduler = workers.start_command("runscheduler", "--probe-address", "", "--probe-file", "").wait_until_ready()
    assert psutil.Process(scheduler.pid).net_connections() == []


def test_the_file_of_a_killed_process_expires(tmp_path, monkeypatch):
    file = tmp_path / "probe"
    assert re.match("not live: .* does not exist", run_probe_command("live", file)[1])
    file.write_text(probe.serialize_status(probe.ProbeStatus(True, True, "ready"), ttl_seconds=30))
    # -S leaves out site-packages, and Django with it.
    assert run_probe_command("live", file, "-S") == (0, "live")

    later = time.time() + 31
    monkeypatch.setattr(time, "time", lambda: later)
    assert probe.read_status(file) == (False, False, "the process no longer updates its probe file")


@pytest.mark.parametrize(
    "value, address",
    [(8081, ("127.0.0.1", 8081)), (" 0.0.0.0:80 ", ("0.0.0.0", 80)), ("[::]:1", ("::", 1)), ("pod:2", ("pod", 2))],
)
def test_an_address_accepts_several_forms(value, address):
    assert parse_address(value, "--probe-address") == address


@pytest.mark.parametrize("value", [":8081", "0.0.0.0", "65536", "http://localhost:8081", "::1:80", "-1"])
def test_a_bad_address_is_explained(value):
    with pytest.raises(ValueError, match="--probe-address must be a port.*0.0.0.0:8081"):
        parse_address(value, "--probe-address")


def test_a_port_in_use_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(CommandError, match="Cannot listen.*in use"):
        call_command("runscheduler", probe_address=listener.getsockname()[1])


@pytest.mark.parametrize("create_file", [lambda path: path.write_text("[1]"), Path.mkdir, os.mkfifo])
def test_another_file_is_never_overwritten(tmp_path, create_file):
    path = tmp_path / "existing"
    create_file(path)
    before = path.stat()
    with pytest.raises(CommandError, match="not a probe file.*choose another"):
        call_command("runworkers", probe_file=path)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_a_file_that_cannot_be_written_is_an_error(tmp_path):
    with pytest.raises(CommandError, match="Cannot write the probe file.*No such file"):
        call_command("runworkers", probe_file=tmp_path / "missing" / "probe")
