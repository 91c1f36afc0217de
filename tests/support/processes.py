"""A process under test, with its descendants and its output."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.cleanup_watchdog import CleanupWatchdog
from tests.support.waiting import wait_until

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]


def enable_bytecode_cache():
    """Many containers turn it off, and each of the hundreds of processes that tests start would compile everything."""
    if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
        os.environ["PYTHONPYCACHEPREFIX"] = str(REPOSITORY_ROOT / ".pytest_cache" / "bytecode")


def is_alive(pid):
    """False for a zombie too: in a container, nothing may ever reap an orphan."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Process:
    """Python, run from the repository's root in a process group of its own. A None in ``env`` unsets a variable."""

    def __init__(self, arguments, log, env):
        self.arguments = [str(argument) for argument in arguments]
        self._log = log
        self._descendants = set()
        env = {**os.environ, "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **env}
        # This tree, even where another copy of the package is installed.
        env["PYTHONPATH"] = os.pathsep.join(str(path) for path in (REPOSITORY_ROOT, env.get("PYTHONPATH")) if path)
        with log.open("ab") as file:
            self._popen = subprocess.Popen(
                [sys.executable, *self.arguments],
                cwd=REPOSITORY_ROOT,
                env={name: str(value) for name, value in env.items() if value is not None},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.pid = self._popen.pid
        self._watchdog = CleanupWatchdog.for_process_group(self.pid)

    @property
    def output(self):
        """Standard output and error so far."""
        return self._log.read_text(errors="replace")

    @property
    def returncode(self):
        return self._popen.poll()

    @property
    def running(self):
        return self.returncode is None

    def wait_for_output(self, text, timeout=60, *, count=1):
        __tracebackhide__ = True
        wait_until(lambda: not self.running or self.output.count(text) >= count, timeout, message=f"output {text!r}")
        if self.output.count(text) < count:
            raise AssertionError(f"The process ended without printing {text!r}.\n{self.format_report()}")
        self._record_descendants()

    def wait_until_ready(self, timeout=60):
        __tracebackhide__ = True
        self.wait_for_output("Ready", timeout)
        return self

    def wait(self, timeout=60):
        """Wait for the process to end, and return its exit code."""
        __tracebackhide__ = True
        wait_until(lambda: not self.running, timeout, message=f"process {self.pid} to exit")
        return self.returncode

    def get_child_pids(self):
        """The pids of the live worker processes, which leaves out multiprocessing's resource tracker."""
        self._record_descendants()
        pids = []
        for process in self._descendants:
            with suppress(psutil.Error):
                if process.ppid() == self.pid and "--multiprocessing-fork" in process.cmdline():
                    pids.append(process.pid)
        return sorted(pids)

    def send_signal(self, number):
        self._record_descendants()
        self._popen.send_signal(number)

    def send_group_signal(self, number):
        self._record_descendants()
        os.killpg(self.pid, number)

    def stop(self, timeout=60):
        """Ask for a graceful stop, and return the exit code."""
        self.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        """SIGKILL the process and all that it started, as if the host had died."""
        # macOS answers EPERM for a group of zombies.
        with suppress(ProcessLookupError, PermissionError):
            self.send_group_signal(signal.SIGKILL)
        for process in self._descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._popen.wait()
        self._watchdog.release()

    def format_report(self):
        return f"--- {shlex.join(self.arguments)} (pid {self.pid}, exit {self.returncode})\n{self.output[-20_000:]}"

    def _record_descendants(self):
        # Remembered, because one that leaves the group cannot be found again once its parent is dead.
        if self.running:
            with suppress(psutil.NoSuchProcess):
                self._descendants.update(psutil.Process(self.pid).children(recursive=True))
