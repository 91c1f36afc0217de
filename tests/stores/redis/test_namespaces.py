"""A namespace belongs to one database, and a test run has namespaces of its own."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from django_eddyq import StoreUnavailable, Workers, control, pubsub
from django_eddyq.stores.notifications import Topic
from django_eddyq.stores.registry import get_store
from tests.support.daemon import find_free_port
from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tests.testapp.tasks import echo, note

pytestmark = pytest.mark.stores("sqlite", "postgres", "mariadb")

ENQUEUE = "from tests.testapp.tasks import note; note.enqueue('other process')"


@pytest.fixture(autouse=True)
def redis_store(redis_server, use_redis):
    use_redis(URL=redis_server.get_url())


def simulate_recreated_database():
    MigrationRecorder(connection).migration_qs.update(applied=timezone.now())


def test_another_database_is_refused_with_instructions(store, workers, ledger, use_redis, redis_server):
    note.enqueue("first environment")
    store.add_database("default")
    use_redis()
    with pytest.raises(StoreUnavailable, match=r'belongs to another database.*its own "NAMESPACE".*\{eddyq\}:owner'):
        note.enqueue()
    assert "belongs to another database" in control.health().reasons[0].message
    worker = workers.start(wait=False)
    worker.wait_for_output("belongs to another database")
    assert ledger.count_entries("ran") == 0
    redis_server.client.delete("{eddyq}:owner")
    ledger.wait_for_entries("ran", key="first environment")


@pytest.mark.stores("postgres", "mariadb")
def test_the_same_database_is_accepted_at_another_address(store, workers):
    note.enqueue()
    with Proxy(store.server.port) as proxy:
        process = workers.start_command("shell", "-c", ENQUEUE, database={"PORT": proxy.port})
        assert process.wait() == 0, process.output
    assert control.stats()["default"].ready == 2


@pytest.mark.stores("postgres")
def test_an_enqueue_works_while_the_database_is_down(store, use_redis):
    note.enqueue()
    store.configure_database(PORT=find_free_port())
    assert use_redis().jobs.get([note.enqueue().id])


@pytest.mark.extended
@pytest.mark.parametrize("has_worker", [False, True])
def test_a_recreated_database_takes_its_namespace_over(workers, ledger, redis_server, has_worker):
    note.enqueue()
    with ExitStack() as stack:
        if has_worker:
            stack.enter_context(Workers())
            wait_until(lambda: redis_server.client.hexists("{eddyq}:owner", "renewed_at"))
        simulate_recreated_database()
        process = workers.start_command("shell", "-c", ENQUEUE)
        assert process.wait() == 0, process.output
    workers.run_burst()
    assert ledger.count_entries("ran", key="other process") == 1


@pytest.mark.stores("sqlite")
def test_another_database_at_the_same_address_is_refused_while_the_owner_is_in_use(redis_server, use_redis):
    owner = use_redis().connection
    owner.renew_ownership()
    fingerprint = redis_server.client.hget("{eddyq}:owner", "fingerprint")
    address = redis_server.client.hget("{eddyq}:owner", "address")
    simulate_recreated_database()
    session = owner.get_session()
    with ThreadPoolExecutor(1) as pool:
        attempt = pool.submit(use_redis().get_time)
        wait_until(lambda: session.call("acquire_namespace", 0, fingerprint, address, 1) or attempt.done())
    with pytest.raises(StoreUnavailable, match="belongs to another database"):
        attempt.result()


# Django 5.2's parallel runner does not support "forkserver", Python's default start method.
MANAGE_WITH_FORK = """
import multiprocessing
from django.core.management import execute_from_command_line
multiprocessing.set_start_method("fork")
execute_from_command_line()
"""


@pytest.mark.extended
@pytest.mark.stores("postgres")
@pytest.mark.parametrize("runner", ["django", "parallel", "pytest"])
def test_a_test_run_and_its_workers_have_their_own_namespace(workers, ledger, redis_server, runner):
    real_job = note.enqueue("real")
    real_keys = set(redis_server.client.keys())
    connection.close()
    arguments = {
        "django": ["manage.py", "test", "--noinput", "tests.stores.redis.namespace_cases"],
        "parallel": ["-c", MANAGE_WITH_FORK, "test", "--noinput", "--parallel=2", "tests.stores.redis.namespace_cases"],
        "pytest": ["-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "tests/stores/redis/namespace_cases.py"],
    }[runner]
    run = workers.start_python(*arguments)
    assert run.wait(120) == 0, run.output
    assert ledger.get_values("ran") == ["test"]
    assert [job.id for job in control.jobs()] == [real_job.id]
    assert set(redis_server.client.keys()) == real_keys


@pytest.mark.stores("sqlite")
def test_messages_do_not_cross_database_numbers(redis_server, configure):
    base_url = redis_server.get_url().removesuffix("/0")
    urls = {"redis": f"{base_url}/0", "one": f"{base_url}/1", "two": f"{base_url}/3?db=2"}
    configure(STORES={name: {"URL": url} for name, url in urls.items()})
    with ExitStack() as stack:
        subscribers = {name: stack.enter_context(pubsub.subscribe("topic", store=name)) for name in urls}
        for name in urls:
            pubsub.publish("topic", name, store=name)
        for name in urls:
            pubsub.publish("topic", "end", store=name)
        for name, subscriber in subscribers.items():
            assert [subscriber.get(timeout=30).value for _ in range(2)] == [name, "end"]


@pytest.mark.stores("sqlite")
def test_workers_and_waiters_are_notified_on_any_database_number(redis_server, use_redis):
    use_redis(URL=redis_server.get_url().removesuffix("/0") + "/5")
    with (
        closing(get_store("redis").notifier.subscribe()) as workers,
        closing(get_store("redis").notifier.subscribe(Topic.WAITERS)) as waiters,
    ):
        job = echo.enqueue(1)
        wait_until(lambda: "default" in workers.read())
        get_store("redis").notifier.notify_waiters([job.id])
        wait_until(lambda: job.id in waiters.read())
