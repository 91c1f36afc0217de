"""A record of what tasks did, kept outside the queue, and gates that hold a task until the test lets it go."""

import asyncio
import json
import os
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import wait_until


class LedgerEntry(NamedTuple):
    event: str
    pid: int
    thread: int
    time: float
    data: dict


class Ledger:
    DIRECTORY_VARIABLE = "EDDYQ_TEST_LEDGER"
    _ALL = "all-gates"

    def __init__(self, directory):
        self.directory = Path(directory)
        self._path = self.directory / "entries.jsonl"

    @classmethod
    def get_current(cls):
        if cls.DIRECTORY_VARIABLE not in os.environ:
            raise RuntimeError("This task uses the ledger. Add the ledger fixture to the test.")
        return cls(os.environ[cls.DIRECTORY_VARIABLE])

    def record(self, event, /, **data):
        line = json.dumps(LedgerEntry(event, os.getpid(), threading.get_ident(), time.time(), data), default=repr)
        # One unbuffered append: lines from different processes never mix, and SIGKILL loses none.
        with self._path.open("ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def get_entries(self, event=None, /, **data):
        """The entries so far, oldest first, narrowed to an event and to matching data."""
        # What follows the last newline is still being written.
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        entries = (LedgerEntry(*json.loads(line)) for line in lines)
        return [entry for entry in entries if event in (None, entry.event) and data.items() <= entry.data.items()]

    def get_values(self, event, field="key"):
        return [entry.data[field] for entry in self.get_entries(event)]

    def count_entries(self, event=None, /, **data):
        return len(self.get_entries(event, **data))

    def wait_for_entries(self, event, /, count=1, timeout=30, **data):
        """Wait for at least ``count`` matching entries, and return them all."""
        __tracebackhide__ = True
        wait_until(
            lambda: self.count_entries(event, **data) >= count, timeout, message=f"{count} of {event!r} {data or ''}"
        )
        return self.get_entries(event, **data)

    def open_gate(self, name="gate"):
        (self.directory / f"{name}.open").touch()

    def open_all_gates(self):
        self.open_gate(self._ALL)

    def is_gate_open(self, name="gate"):
        return any((self.directory / f"{gate}.open").exists() for gate in (name, self._ALL))


def record_event(event, /, **data):
    """In a task: add an entry to the running test's ledger."""
    Ledger.get_current().record(event, **data)


def wait_for_gate(name="gate", timeout=120):
    """In a task: block until the test opens the gate."""
    ledger = Ledger.get_current()
    wait_until(lambda: ledger.is_gate_open(name), timeout, message=f"gate {name!r} to open")


async def async_wait_for_gate(name="gate", timeout=120):
    ledger = Ledger.get_current()
    async with asyncio.timeout(timeout):
        while not ledger.is_gate_open(name):
            await asyncio.sleep(0.02)
