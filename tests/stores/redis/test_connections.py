"""A process's pinned connection, and its connection pool."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from django_eddyq import get_job
from django_eddyq.stores.registry import get_store
from tests.testapp.tasks import echo

pytestmark = pytest.mark.stores("redis")

FORK_AFTER_AN_ENQUEUE = """
import os
from django_eddyq import get_job
from tests.testapp.tasks import echo
echo.enqueue("before")
child = os.fork()
for _ in range(300):
    assert get_job(echo.enqueue(os.getpid()).id).args == [os.getpid()]
os._exit(child and os.waitstatus_to_exitcode(os.wait()[1]))
"""

# Unlike os.fork(), the C function runs no at-fork hooks, as in uWSGI.
FORK_WHILE_SUBSCRIBED = """
import ctypes, os
from django_eddyq import get_job, pubsub
from tests.testapp.tasks import echo
subscriber = pubsub.subscribe("topic")
echo.enqueue("before")
pubsub.publish("topic", "for the parent")
child = {fork}()
if child:
    assert os.waitstatus_to_exitcode(os.wait()[1]) == 0
    assert subscriber.get(timeout=10).value == "for the parent"
else:
    try:
        raise SystemExit(f"The child read {{subscriber.get(timeout=0.2)}}.")
    except TimeoutError:
        pass
assert get_job(echo.enqueue(os.getpid()).id).args == [os.getpid()]
pubsub.publish("topic", os.getpid())
expected = [child, os.getpid()] if child else [os.getpid()]
assert [subscriber.get(timeout=10).value for _ in expected] == expected
subscriber.close()
os._exit(0)
"""


def count_accepted_connections(store):
    return store.server.client.info("stats")["total_connections_received"]


def test_a_call_that_cannot_be_sent_twice_survives_a_connection_that_the_server_has_closed(store):
    job = echo.enqueue(1)
    store.server.client.client_kill_filter(_type="normal", skipme=True)
    assert get_store("redis").jobs.cancel([job.id]) == 1


def test_threads_get_their_own_replies_within_the_pool_size(store, use_redis):
    use_redis(POOL_SIZE=2).get_time()
    initial_count = count_accepted_connections(store)
    with ThreadPoolExecutor(8) as threads:
        stored = list(threads.map(lambda number: get_job(echo.enqueue(number).id).args[0], range(400)))
    assert stored == list(range(400))
    assert count_accepted_connections(store) <= initial_count + 1


def test_a_forked_process_does_not_share_its_parents_connection(workers):
    process = workers.start_command("shell", "-c", FORK_AFTER_AN_ENQUEUE)
    assert process.wait() == 0, process.output


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
def test_a_forked_process_does_not_share_its_parents_subscription(workers, fork):
    process = workers.start_command("shell", "-c", FORK_WHILE_SUBSCRIBED.format(fork=fork))
    assert process.wait() == 0, process.output


def test_the_reply_to_an_interrupted_call_is_not_read_by_the_next(store, proxy, use_redis, monkeypatch):
    use_redis(URL=store.server.get_url(port=proxy.port))
    job = echo.enqueue("expected")
    proxy.delay = 0.05

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(redis.Connection, "read_response", interrupt)
        with pytest.raises(KeyboardInterrupt):
            echo.enqueue("interrupted")
    assert get_job(job.id).args == ["expected"]
