"""The base class of temporary servers: a port, a directory and an account. No server outlives the test run."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.cleanup_watchdog import CleanupWatchdog
from tests.support.waiting import wait_until

HOST = "127.0.0.1"


class MissingBinary(RuntimeError):
    def __init__(self, name):
        super().__init__(f"{name} is not installed")
        self.name = name


def find_binary(name, extra_directories=()):
    directories = [os.environ.get("PATH", os.defpath), *map(str, extra_directories), "/usr/sbin", "/usr/local/sbin"]
    if found := shutil.which(name, path=os.pathsep.join(directories)):
        return Path(found)
    raise MissingBinary(name)


def find_free_port():
    # Below the ephemeral range, so that no outgoing connection takes the port while its server restarts.
    for port in random.SystemRandom().sample(range(20_000, 32_000), 200):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
    raise RuntimeError("Found no free loopback port.")


def _get_unprivileged_account():
    """Popen arguments that drop root, which PostgreSQL and PgBouncer refuse to run as."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Daemon:
    """A server on a free loopback port. Subclasses implement ``prepare``, ``build_command`` and ``is_ready``."""

    host = HOST
    stop_signal = signal.SIGTERM
    crash_signal = signal.SIGKILL

    def __init__(self):
        self.port = find_free_port()
        self.directory = None
        self.environment = {}  # Variables added at the next start.
        self._process = None
        self._account = _get_unprivileged_account()

    def prepare(self):
        """Fill ``self.directory`` before the first start."""

    def build_command(self):
        raise NotImplementedError

    def is_ready(self):
        raise NotImplementedError

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self):
        return self._process.pid

    @property
    def log(self):
        return (self.directory / "server.log").read_text(errors="replace")

    def start(self):
        if self.running:
            return
        self.stop()
        if self.directory is None:
            self._make_directory()
            self.prepare()
        with (self.directory / "server.log").open("ab") as log:
            self._process = subprocess.Popen(
                self.build_command(),
                cwd=self.directory,
                env={**os.environ, **self.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._account,
            )
        self._process_watchdog = CleanupWatchdog.for_process_group(self.pid, self.crash_signal.name.removeprefix("SIG"))
        wait_until(lambda: not self.running or self.is_ready(), 120, message=f"{type(self).__name__} to start")
        if not self.running:
            raise RuntimeError(f"{type(self).__name__} did not start:\n{self.log}")

    def stop(self, *, crash=False):
        """Stop the server and keep its data. With ``crash`` it does not shut down cleanly."""
        if self._process is None:
            return
        self._process.send_signal(self.crash_signal if crash else self.stop_signal)
        self._process.send_signal(signal.SIGCONT)
        try:
            self._process.wait(60)
        except subprocess.TimeoutExpired:
            os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
        self._process_watchdog.release()
        self._process = None

    def send_signal(self, number):
        self._process.send_signal(number)

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def close(self):
        """Stop the server and delete its data."""
        self.stop(crash=True)
        if self.directory is not None:
            shutil.rmtree(self.directory, ignore_errors=True)
            self._directory_watchdog.release()
            self.directory = None

    def run(self, *command):
        """Run one of the server's tools under the server's account, and return its output."""
        completed = subprocess.run(
            command, cwd=self.directory, capture_output=True, text=True, check=False, **self._account
        )
        if completed.returncode:
            raise RuntimeError(
                f"{command[0]} exited with {completed.returncode}:\n{completed.stdout}{completed.stderr}"
            )
        return completed.stdout

    def _make_directory(self):
        # Root's own temporary directory may be closed to the server's account.
        parent = "/tmp" if self._account else None
        self.directory = Path(tempfile.mkdtemp(prefix=f"eddyq-{type(self).__name__.lower()}-", dir=parent))
        self._directory_watchdog = CleanupWatchdog.for_directory(self.directory)
        if self._account:
            os.chown(self.directory, self._account["user"], self._account["group"])
