"""How often, when and where each job started, in a file that the worker and the benchmark both map into memory.

A handler pays for two stores and a clock read: no lock, no system call, and nothing to flush at exit.
"""

import mmap
import os
from pathlib import Path
from time import monotonic

TIME_BYTES = 8
JOB_BYTES = TIME_BYTES + 2


class Ledger:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), 0)
        self.size = len(self._map) // JOB_BYTES
        self._runs_offset = self.size * TIME_BYTES
        self._runs_end = self._runs_offset + self.size
        self.starts = memoryview(self._map)[: self._runs_offset].cast("d")
        self.runs = memoryview(self._map)[self._runs_offset : self._runs_end]
        self.signatures = memoryview(self._map)[self._runs_end :]

    @classmethod
    def create(cls, path: Path, size: int) -> Ledger:
        path.unlink(missing_ok=True)
        path.write_bytes(bytes(size * JOB_BYTES))
        return cls(path)

    def find_first_unstarted(self, start: int = 0) -> int:
        """The lowest number from `start` on that has not run, or `size` if all have."""
        found = self._map.find(b"\0", self._runs_offset + start, self._runs_end)
        return self.size if found < 0 else found - self._runs_offset


if "BENCH_LEDGER" in os.environ:
    _ledger = Ledger(Path(os.environ["BENCH_LEDGER"]))
    _starts, _runs = _ledger.starts, _ledger.runs


def record(number: int) -> None:
    _starts[number] = monotonic()
    _runs[number] += 1


def sign(number: int) -> None:
    """Notes which of several workers has the job."""
    _ledger.signatures[number] = int(os.environ["BENCH_WORKER"])
