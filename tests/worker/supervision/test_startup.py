"""Worker processes get the set-up of the command that starts them, and their own claim tokens."""

import pytest

from tests.support.marks import on_sqlite_only
from tests.worker import process_tasks as tasks

pytestmark = on_sqlite_only

MANAGE_PY = """
import os, sys

if __name__ == "__main__":
    from django.conf import settings
    from django.core.management import execute_from_command_line
    from tests import settings as module

    del os.environ["DJANGO_SETTINGS_MODULE"]
    values = {{name: value for name, value in vars(module).items() if name.isupper()}}
    settings.configure(**values, EXTRA={extra})
    execute_from_command_line(sys.argv)
"""

FORK_AND_CLAIM = """
import ctypes, os, django
django.setup()
from django_eddyq import Workers
from django_eddyq.domain.limits import NO_RULES
from django_eddyq.worker.fetching.claim_requests import create_claim_request

def print_token():
    print("token", create_claim_request("default", 1, "worker", NO_RULES, 1).token, flush=True)

print_token()
for _ in range(2):
    if not {fork}:
        print_token()
        os._exit(0)
    os.wait()
print_token()
"""

EXIT_WITH_PAUSED_JOB = """
import django
django.setup()
from django_eddyq import control
from tests.worker.process_tasks import noop

control.pause({target})
noop.using(group="tenant").enqueue()
"""


def test_settings_configured_in_the_main_block_reach_the_worker_processes(workers, tmp_path):
    (script := tmp_path / "manage.py").write_text(MANAGE_PY.format(extra="1"))
    worker = workers.start_python(script, "runworkers").wait_until_ready()
    assert tasks.quick.enqueue("job").result(30) in worker.get_child_pids()


def test_set_up_that_cannot_reach_the_worker_processes_ends_the_command_with_one_error(workers, tmp_path):
    (script := tmp_path / "manage.py").write_text(MANAGE_PY.format(extra="lambda: None"))
    worker = workers.start_python(script, "runworkers")
    assert worker.wait() == 1
    assert worker.output.count("Move its set-up code to the top level of manage.py") == 1


@pytest.mark.parametrize("fork", ["os.fork()", "ctypes.PyDLL(None).fork()"], ids=["hooks", "no hooks"])
def test_forked_processes_never_share_a_claim_token(workers, fork):
    process = workers.start_python("-c", FORK_AND_CLAIM.format(fork=fork))
    assert process.wait() == 0
    assert len({line for line in process.output.splitlines() if line.startswith("token")}) == 4


@pytest.mark.parametrize("target", ["'default'", "group='tenant'"])
def test_process_exits_although_its_memory_queue_has_a_paused_job(workers, target):
    process = workers.start_python("-c", EXIT_WITH_PAUSED_JOB.format(target=target), eddyq={"DEFAULT_STORE": "memory"})
    assert process.wait(20) == 0
    assert "1 job(s) of the memory store that a pause or a limit blocks" in process.output
