"""The bytes that waiters read, and the bytes that slow stream readers hold."""

import asyncio
import gc
import tracemalloc
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.test import AsyncRequestFactory, RequestFactory

from django_eddyq import JobCancelled, Workers, enqueue_batch, get_job
from django_eddyq.http import job_events
from django_eddyq.testing import drain
from tests.support.proxy import Proxy
from tests.support.results import wait_for_watchers_to_exit
from tests.tasks.results.large_tasks import fail_with_long_history, stream_items

DOCUMENT = "d" * 900_000
MEGABYTE = 2**20


class CountingProxy(Proxy):
    reply_bytes = 0

    def _forward_data(self, link, source, sink):
        def send_reply(data):
            self.reply_bytes += len(data)
            sink.sendall(data)

        super()._forward_data(link, source, sink if source is link.client else SimpleNamespace(sendall=send_reply))


@pytest.fixture
def counting_proxy(store, configure):
    """Routes this process's connections to the store through a proxy that counts the bytes of replies."""
    with CountingProxy(store.server.port) as proxy:
        if store.name == "redis":
            configure(**store.get_proxy_options(proxy)["eddyq"])
        else:
            store.configure_database(PORT=proxy.port)
        yield proxy
        wait_for_watchers_to_exit()


@contextmanager
def trace_memory():
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


def get_allocated_bytes():
    gc.collect(1)
    return tracemalloc.get_traced_memory()[0]


def enqueue_unfinished_jobs():
    """Return a scheduled job with a history, a batch's waiting callback and a ready stream, each of 900 KB."""
    retrying = fail_with_long_history.enqueue(DOCUMENT)
    drain()
    call = stream_items.prepare([1], 1, DOCUMENT)
    return retrying, enqueue_batch([call], on_complete=call).callback(), stream_items.enqueue([1], 1, DOCUMENT)


def run_stream(sizes, repeat_count):
    """Run a stream in a worker, which, unlike drain(), writes its items in groups."""
    job = stream_items.enqueue(sizes, repeat_count, DOCUMENT)
    with Workers(threads=1, scheduler=False):
        job.result(60)
    return job


def wait_without_result(jobs):
    for job, state in zip(jobs, ["scheduled", "waiting", "ready"], strict=True):
        with pytest.raises(TimeoutError, match=f"still {state}"):
            job.result(0.05)
        with pytest.raises(TimeoutError, match=f"still {state}"):
            asyncio.run(job.aresult(0.05))
    with pytest.raises(TimeoutError):
        next(jobs[-1].stream(timeout=0.05))


@pytest.mark.stores("postgres", "mariadb", "redis")
def test_waiting_transfers_no_payloads_or_histories(counting_proxy):
    jobs = enqueue_unfinished_jobs()
    wait_without_result(jobs)  # Opens the connections.
    counting_proxy.reply_bytes = 0
    wait_without_result(jobs)
    assert 0 < counting_proxy.reply_bytes < 20_000


@pytest.mark.stores("redis")
def test_waiting_for_a_job_in_the_outbox_loads_no_payload(store):
    with transaction.atomic():
        job = stream_items.enqueue([1], 1, DOCUMENT)
        connection.run_on_commit.clear()  # As if the process had crashed before the push.
    with pytest.raises(TimeoutError, match="still in the outbox"):
        job.result(0.05)
    with trace_memory():
        with pytest.raises(TimeoutError):
            job.result(0.05)
        assert tracemalloc.get_traced_memory()[1] < len(DOCUMENT) / 2
    job.cancel()
    with pytest.raises(JobCancelled):
        job.result(30)


def test_waiting_loads_no_payloads(store):
    jobs = enqueue_unfinished_jobs()
    wait_without_result(jobs)
    with trace_memory():
        wait_without_result(jobs)
        assert tracemalloc.get_traced_memory()[1] < len(DOCUMENT) / 2


@pytest.mark.stores("postgres", "mariadb", "redis")
@pytest.mark.parametrize("sizes", [[1000] * 100, [10, 10, 400_000], [900_000]], ids=["small", "mixed", "large"])
def test_a_stream_is_transferred_about_once(counting_proxy, sizes):
    repeat_count = 4 * MEGABYTE // sum(sizes)
    job = run_stream(sizes, repeat_count)
    counting_proxy.reply_bytes = 0
    assert [len(item) for item in job.stream(timeout=30)] == sizes * repeat_count
    assert counting_proxy.reply_bytes < 1.2 * sum(sizes) * repeat_count + len(DOCUMENT)


def read_until_item(chunks):
    next(chunk for chunk in chunks if b"event: item" in chunk)


async def aread_until_item(chunks):
    while b"event: item" not in await anext(chunks):
        pass


@pytest.mark.parametrize(
    ("item_size", "item_count"), [(1, 30_000), (10_000, 300), (900_000, 4)], ids=["tiny", "medium", "large"]
)
def test_a_slow_reader_holds_about_one_megabyte(store, item_size, item_count):
    job = run_stream([item_size], item_count)
    next(job.stream(timeout=30))  # Starts the JobWatcher.

    with asyncio.Runner() as runner, ExitStack() as readers, trace_memory():

        def start_stream():
            next(readers.enter_context(closing(job.stream(timeout=30))))

        def start_async_stream():
            items = job.astream(timeout=30)
            readers.callback(lambda: runner.run(items.aclose()))
            runner.run(anext(items))

        def start_wsgi_response():
            response = job_events(RequestFactory().get("/"), get_job(job.id))
            readers.callback(response.close)
            read_until_item(response)

        def start_asgi_response():
            chunks = aiter(job_events(AsyncRequestFactory().get("/"), get_job(job.id)))
            readers.callback(lambda: runner.run(chunks.aclose()))
            runner.run(aread_until_item(chunks))

        for start_reader in (start_stream, start_async_stream, start_wsgi_response, start_asgi_response):
            start_reader()
            baseline = get_allocated_bytes()
            for _ in range(3):
                start_reader()
            assert (get_allocated_bytes() - baseline) / 3 < 1.5 * MEGABYTE, start_reader.__name__
