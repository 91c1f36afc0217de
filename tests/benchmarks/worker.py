"""A contender's worker, seen from outside."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.benchmarks import ROOT, BenchmarkError

STOP_TIMEOUT = 10


class Worker:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process = process
        self._log = log

    def output(self) -> str:
        return self._log.read_text(errors="replace")[-3000:]

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise BenchmarkError(f"The worker exited with status {self._process.returncode}.\n{self.output()}")

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._list_process_tree())

    def peak_megabytes(self) -> tuple[float, float]:
        """Peak resident memory of the process that was started, and of its largest child."""
        parent, *children = map(_peak_megabytes, self._list_process_tree())
        return parent, max(children, default=parent)

    def _list_process_tree(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]


def _peak_megabytes(process: psutil.Process) -> float:
    if not psutil.LINUX:
        # Only Linux keeps another process's high-water mark.
        return process.memory_info().rss / 1e6
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def running(command: list[str], environment: dict[str, str], log: Path) -> Iterator[Worker]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield Worker(process, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_TIMEOUT)
        # A child left behind would take CPU from the next trial.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
