import signal
from pathlib import Path

import pytest

from tests.support.processes import is_alive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

PARENT = """
import multiprocessing
from tests.support.ledger import wait_for_gate, record_event
child = multiprocessing.get_context("spawn").Process(target=wait_for_gate)
child.start()
record_event("spawned", child=child.pid)
child.join()
"""

TEST_RUN = """
from tests.support.ledger import wait_for_gate, record_event
from tests.support.servers import Postgres
with Postgres() as server:
    record_event("serving", server=server.pid, directory=str(server.directory))
    wait_for_gate()
"""


def test_a_gate_holds_a_process_until_it_opens(workers, ledger):
    process = workers.start_python("-c", PARENT)
    [entry] = ledger.wait_for_entries("spawned")
    wait_until(lambda: process.get_child_pids() == [entry.data["child"]])
    ledger.open_gate()
    assert (process.wait(), entry.pid) == (0, process.pid)


def test_clean_up_reaches_orphans(workers, ledger):
    process = workers.start_python("-c", PARENT)
    [child] = wait_until(process.get_child_pids)
    process.send_signal(signal.SIGKILL)
    process.wait()
    process.kill()
    wait_until(lambda: not is_alive(child))


def test_a_server_does_not_outlive_a_killed_test_run(postgres_server, workers, ledger):
    process = workers.start_python("-c", TEST_RUN)
    [entry] = ledger.wait_for_entries("serving")
    process.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_alive(entry.data["server"]) and not Path(entry.data["directory"]).exists())
