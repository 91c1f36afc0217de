"""Queues that are routed to different stores."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_eddyq import JobNotFound, Workers, control, get_job
from django_eddyq.models import Job
from django_eddyq.stores.memory.store import MemoryStore
from django_eddyq.stores.registry import get_store
from tests.testapp.tasks import echo

pytestmark = pytest.mark.stores("redis")

WITHOUT_REDIS_PY = """
import sys
sys.modules["redis"] = None
import django
django.setup()
import django_eddyq.pubsub
from django.core.management import call_command
call_command("check")
call_command("runworkers", "--burst", "--processes=1")
"""


def test_namespaces_on_one_server_do_not_see_each_other(use_redis):
    use_redis(NAMESPACE="one")
    job = echo.enqueue(1)
    assert use_redis(NAMESPACE="two").stats.count_jobs_by_state() == {}
    with pytest.raises(JobNotFound):
        get_job(job.id)
    use_redis(NAMESPACE="one")
    assert get_job(job.id).args == [1]


def test_one_worker_serves_queues_on_every_kind_of_store(store, configure, start_redis):
    stores_by_queue = {"default": "redis", "remote": "other", "payments": "database", "local": "memory"}
    configure(
        STORES={"other": start_redis().get_url(), "memory": {"AUTOSTART": False}},
        QUEUES={queue: {"STORE": store_name} for queue, store_name in stores_by_queue.items()},
    )
    jobs = [echo.using(queue_name=queue).enqueue(queue) for queue in stores_by_queue]
    assert [list(get_store(store_name).stats.count_jobs_by_state()) for store_name in stores_by_queue.values()] == [
        [queue] for queue in stores_by_queue
    ]
    with Workers(list(stores_by_queue)):
        assert [job.result(timeout=30) for job in jobs] == list(stores_by_queue)
    assert {stats.succeeded for stats in control.stats().values()} == {1}


@pytest.mark.extended
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_the_outage_of_one_store_does_not_stall_the_others(configure, start_redis, workers, fault):
    other = start_redis()
    # Longer than the test waits, so that a call stuck on the frozen server cannot go unnoticed.
    configure(
        STORES={"other": {"URL": other.get_url(), "RESPONSE_TIMEOUT": 120}},
        QUEUES={"remote": {"STORE": "other"}, "payments": {"STORE": "database"}},
    )
    workers.start()
    other.send_signal(fault)
    for queue in ["default", "payments"] * 3:
        assert echo.using(queue_name=queue).enqueue(queue).result(timeout=30) == queue
    other.restart(crash=True)
    assert echo.using(queue_name="remote").enqueue(1).result(timeout=60) == 1


@pytest.mark.parametrize(("old", "new"), [("database", "redis"), ("redis", "database")])
def test_jobs_left_in_a_queues_old_store_still_run(configure, workers, old, new):
    configure(DEFAULT_STORE=old)
    old_job = echo.enqueue("old")
    configure(DEFAULT_STORE=new)
    new_job = echo.enqueue("new")
    workers.run_burst()
    assert [job.result(timeout=0) for job in (old_job, new_job)] == ["old", "new"]
    assert Job.objects.count() == 1


def test_the_app_works_without_redis_py(settings, workers):
    settings.EDDYQ = {}
    job = echo.enqueue(1)
    process = workers.start_python("-c", WITHOUT_REDIS_PY)
    assert process.wait() == 0
    assert job.result(timeout=0) == 1


def test_a_redis_store_without_redis_py_says_what_to_install(workers):
    process = workers.start_python("-c", WITHOUT_REDIS_PY)
    assert process.wait() != 0
    assert "pip install redis" in process.output


def test_threads_that_first_use_a_store_together_get_the_same_one(store, configure, monkeypatch):
    barrier, original_init = threading.Barrier(2, timeout=30), MemoryStore.__init__

    def init_concurrently(*args):
        barrier.wait()
        original_init(*args)

    configure(LEASE=9)  # Any change makes new stores.
    monkeypatch.setattr(MemoryStore, "__init__", init_concurrently)
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(get_store, ["memory"] * 2)
    assert first is second is get_store("memory")
