"""Job ids and database sessions belong to one process, also after a fork that runs no at-fork hooks, as in uWSGI."""

import pytest

from tests.worker.cleanup_tasks import query_scalar

with_each_fork_function = pytest.mark.parametrize(
    "fork", ["os.fork", "ctypes.PyDLL(None).fork"], ids=["hooks", "no-hooks"]
)
POOL = {"OPTIONS": {"pool": {"min_size": 2, "timeout": 10}}}

PRELUDE = """
import ctypes, os, sys, threading, django
django.setup()
from django.db import connection, connections, transaction
from tests.support.ledger import record_event
from tests.testapp.tasks import noop
from tests.worker.cleanup_tasks import query_scalar

def handle_request():
    noop.enqueue()
    function = "CONNECTION_ID" if connection.vendor == "mysql" else "pg_backend_pid"
    record_event("session", key=query_scalar(f"SELECT {function}()"))

def run_in_child(function):
    if not eval(sys.argv[1])():
        function()
        os._exit(0)
    assert os.wait()[1] == 0
"""

SERVER = """
def close_then_handle_request():
    connections.close_all()
    handle_request()
    connections.close_all()

def handle_request_as_new_thread():
    connections["default"] = connections.create_connection("default")
    handle_request()

handle_request()
for function in (transaction.atomic(handle_request), close_then_handle_request, handle_request_as_new_thread):
    run_in_child(function)
handle_request()
"""

FORK_IN_TRANSACTION = """
with transaction.atomic():
    handle_request()
    run_in_child(handle_request)
    handle_request()
    transaction.set_rollback(True)
"""

FORK_DURING_STORE_CALL = """
import time
from django_eddyq.stores.registry import get_store

def outlast_parent_timeout():
    with get_store("database").translate_store_errors():
        time.sleep(3.5)

handle_request()
with get_store("database").translate_store_errors(timeout=2):
    if not os.fork():
        thread = threading.Thread(target=outlast_parent_timeout)
        thread.start()
        thread.join()
        os._exit(0)
assert os.wait()[1] == 0
handle_request()
"""

IDS = """
from unittest import mock
from django_eddyq.domain.ids import generate_ids

generate_ids(1)
with mock.patch("time.time_ns", return_value=10**18):
    for _ in range(2):
        run_in_child(lambda: record_event("id", key=generate_ids(1)[0]))
    record_event("id", key=generate_ids(1)[0])
"""


def run_script(workers, script, fork, **options):
    assert workers.start_python("-c", PRELUDE + script, fork, **options).wait() == 0


def assert_sessions_are_separate(ledger):
    before, *children, after = ledger.get_values("session")
    assert before == after
    assert len({before, *children}) == 4
    assert query_scalar("SELECT count(*) FROM eddyq_job") == 5


@pytest.mark.stores("postgres", "mariadb")
@with_each_fork_function
def test_children_neither_use_nor_end_the_session_of_their_parent(workers, ledger, fork):
    run_script(workers, SERVER, fork)
    assert_sessions_are_separate(ledger)


@pytest.mark.stores("postgres")
@with_each_fork_function
def test_children_use_no_session_of_the_inherited_pool(workers, ledger, fork):
    # A fork from C while another thread waits for the GIL is unsafe, so the pool's threads must be idle.
    wait_for_pool = "connection.pool.open(wait=True); import time; time.sleep(0.2)\n"
    check_pids = "assert not {pid for pid in Ledger.get_current().get_values('session')[1:-1]} & parent_pids\n"
    record_pids = "parent_pids = {session.info.backend_pid for session in connection.pool._pool}\n"
    script = "from tests.support.ledger import Ledger\n" + wait_for_pool + record_pids + SERVER + check_pids
    run_script(workers, script, fork, database=POOL)
    assert_sessions_are_separate(ledger)


@pytest.mark.stores("postgres", "mariadb")
@with_each_fork_function
def test_child_is_outside_the_transaction_of_its_parent(workers, ledger, fork):
    run_script(workers, FORK_IN_TRANSACTION, fork)
    before, child, after = ledger.get_values("session")
    assert before == after != child
    assert query_scalar("SELECT count(*) FROM eddyq_job") == 1


@pytest.mark.stores("postgres")
def test_child_does_not_time_out_a_store_call_of_its_parent(workers, ledger):
    run_script(workers, FORK_DURING_STORE_CALL, "os.fork")
    before, after = ledger.get_values("session")
    assert before == after


@pytest.mark.stores("sqlite")
@with_each_fork_function
def test_processes_make_different_ids_in_the_same_microsecond(workers, ledger, fork):
    run_script(workers, IDS, fork)
    assert len(set(ledger.get_values("id"))) == 3
