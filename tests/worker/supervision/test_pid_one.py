"""The worker as a container's init process (PID 1), which has no default signal handlers and inherits every orphan."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import wait_until
from tests.worker import process_tasks as tasks
from tests.worker.process_tasks import get_error_names

pytestmark = pytest.mark.stores("sqlite")

AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
UNSHARE = ["unshare", *AS_ROOT, "--pid", "--fork", "--mount-proc", "--kill-child"]


@pytest.fixture
def start_as_pid_one(workers):
    if not shutil.which("unshare") or subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("unshare cannot make a PID namespace here")

    def start(expected_output, **options):
        command = [*UNSHARE, sys.executable, "manage.py", "runworkers", "--grace", "0.2"]
        container = workers.start_python("-c", f"import os; os.execvp('unshare', {command!r})", **options)
        container.wait_for_output(expected_output)
        return container, psutil.Process(container.pid).children()[0]

    return start


@pytest.mark.extended
def test_pid_one_reaps_orphans_and_stops_gracefully(start_as_pid_one, ledger):
    container, init = start_as_pid_one("Ready")
    initial_children = set(init.children())
    tasks.leave_orphan_process.enqueue().result(30)
    [orphan] = set(init.children()) - initial_children
    orphan.kill()
    wait_until(lambda: set(init.children()) == initial_children)
    job = tasks.gated.enqueue("job")
    ledger.wait_for_entries("start")
    init.send_signal(signal.SIGTERM)
    assert container.wait() == 0
    assert (get_error_names(job), job.state, job.attempts) == (["WorkerStopped"], "ready", 0)


def test_pid_one_can_be_stopped_while_it_waits_for_the_database(start_as_pid_one, tmp_path):
    container, init = start_as_pid_one("Waiting", database={"NAME": str(tmp_path / "unmounted" / "db.sqlite3")})
    init.send_signal(signal.SIGTERM)
    assert container.wait() == 0
