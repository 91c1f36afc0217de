"""A child forgets the jobs that it passed to isolation, but only after their process's exit has been processed."""

from types import SimpleNamespace

from django_eddyq.worker.base.options import WorkerOptions
from django_eddyq.worker.fetching.crash_isolation import SuspectGroup
from django_eddyq.worker.runtime.messages import IsolationRequested
from django_eddyq.worker.supervision.child_process import ChildProcess
from django_eddyq.worker.supervision.supervisor import Supervisor
from tests.support.marks import on_sqlite_only


@on_sqlite_only
def test_key_is_kept_until_the_exit_of_its_isolated_process_is_processed(store, request):
    options, key = WorkerOptions(("default",)), ("job", 1)
    supervisor = Supervisor(options, 1, burst=False, can_become_leader=False)
    request.addfinalizer(supervisor._wakeup_socket.close)
    child = ChildProcess(options, supervisor._coordinator.outage_tracker, verbosity=0)
    child.info = options.create_worker_info(pid=1)
    supervisor._children.append(child)
    child._handle_message(IsolationRequested([SuspectGroup("database", "default", 1, ("job",))]))
    supervisor._queue_isolated_processes(child)
    supervisor._prune_isolated_keys()
    assert not child.owns_job(key)

    supervisor.stop()
    supervisor._start_isolated_processes()  # During a shutdown, this submits the exit of each pending process.
    supervisor._prune_isolated_keys()
    assert not child.owns_job(key)

    supervisor._coordinator = SimpleNamespace(has_pending_exits=False)
    supervisor._prune_isolated_keys()
    assert child.isolated_keys == set()
