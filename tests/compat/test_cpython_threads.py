import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from django_eddyq.compat import cpython_threads
from tests.support.waiting import wait_until


@pytest.fixture
def executor():
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.mark.parametrize("is_cleared", [False, True])
def test_exception_is_raised_when_the_c_call_returns_unless_it_is_cleared(executor, is_cleared):
    thread_id = executor.submit(threading.get_ident).result()
    lock = threading.Lock()

    def acquire_lock():
        lock.acquire(timeout=30)
        for _ in range(10):
            pass

    with lock:
        future = executor.submit(acquire_lock)
        wait_until(lambda: cpython_threads.get_thread_frame(thread_id).f_code is acquire_lock.__code__)
        assert not cpython_threads.is_acquiring_lock(thread_id)
        cpython_threads.set_async_exception(thread_id, KeyError)
        if is_cleared:
            cpython_threads.set_async_exception(thread_id, None)
    assert isinstance(future.exception(30), KeyError) != is_cleared


def test_thread_that_enters_a_condition_is_acquiring_a_lock(executor):
    thread_id = executor.submit(threading.get_ident).result()
    condition = threading.Condition()

    def enter_condition():
        with condition:
            pass

    with condition:
        executor.submit(enter_condition)
        wait_until(lambda: cpython_threads.is_acquiring_lock(thread_id))


def test_executor_starts_an_additional_thread(executor):
    cpython_threads.increment_max_workers(executor)
    barrier = threading.Barrier(2, timeout=10)
    futures = [executor.submit(barrier.wait) for _ in range(2)]
    assert {future.result() for future in futures} == {0, 1}
