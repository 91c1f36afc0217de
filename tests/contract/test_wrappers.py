"""Tasks whose function is behind another decorator."""

import asyncio
import inspect
import threading
from functools import partial, wraps

import pytest
from asgiref.sync import async_to_sync

from django_eddyq import InvalidTask, JobFailed, Workers, task
from django_eddyq.testing import drain
from tests.contract.frameworks import tasks as django_tasks
from tests.testapp.models import Order

pytestmark = pytest.mark.stores("sqlite")


def pass_through(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def skip_zero(function):
    @wraps(function)
    def wrapper(number):
        if number == 0:
            return None
        result = function(number)
        return result

    return wrapper


def bind_three(function):
    bound = partial(function, 3)

    @wraps(function)
    def wrapper():
        return bound()

    return wrapper


def call_indirectly(function):
    @wraps(function)
    def wrapper(*args):
        return partial(function, *args)()

    return wrapper


def run_with_asgiref(function):
    @wraps(function)
    def wrapper(*args):
        Order.objects.count()  # Raises on an event loop.
        return async_to_sync(function)(*args)

    return wrapper


def run_if_coroutine(function):
    @wraps(function)
    def wrapper(*args):
        result = function(*args)
        if inspect.iscoroutine(result):
            return asyncio.run(result)
        return result

    return wrapper


def collect_items(function):
    @wraps(function)
    def wrapper(*args):
        return list(function(*args))

    return wrapper


@task
@pass_through
async def double(number):
    await asyncio.sleep(0)
    return 2 * number


@django_tasks.task
@pass_through
@skip_zero
async def double_unless_zero(number):
    return 2 * number


@task
@bind_three
async def double_three(number):
    return 2 * number


@task
@call_indirectly
async def double_indirectly(number):
    return 2 * number


@task(atomic=True)
@run_with_asgiref
async def double_with_asgiref(number):
    return 2 * number


@task
@pass_through
@run_if_coroutine
async def double_with_asyncio(number):
    return 2 * number


@task(timeout=0.05, max_attempts=1)
@pass_through
async def sleep_forever():
    await asyncio.Event().wait()


@task
@pass_through
async def get_thread_name():
    return threading.current_thread().name


@task
async def get_loop_thread_name():
    return threading.current_thread().name


@task
@skip_zero
def count(number):
    yield from range(1, number + 1)


@task
@skip_zero
async def acount(number):
    for item in range(1, number + 1):
        yield item


@task
@collect_items
def list_numbers(number):
    yield from range(number)


@task
@call_indirectly
def count_indirectly(number):
    yield from range(number)


@pytest.mark.parametrize(
    ("wrapped_task", "args", "expected"),
    [
        (double, [3], 6),
        (double_unless_zero, [3], 6),
        (double_unless_zero, [0], None),
        (double_three, [], 6),
        (double_indirectly, [3], 6),
        (double_with_asgiref, [3], 6),
        (double_with_asyncio, [3], 6),
        (list_numbers, [3], [0, 1, 2]),
    ],
    ids=lambda value: getattr(value, "module_path", "").rpartition(".")[2],
)
def test_the_body_runs_however_the_task_is_called(store, wrapped_task, args, expected):
    wrapped_task.enqueue(*args)
    assert [job.result(0) for job in drain()] == [expected]
    with Workers():
        assert wrapped_task.enqueue(*args).result(30) == expected
    assert wrapped_task.call(*args) == expected
    assert async_to_sync(wrapped_task.acall)(*args) == expected


def test_a_wrapped_coroutine_runs_on_the_event_loop_and_is_cancelled_at_its_timeout(store):
    with Workers():
        assert get_thread_name.enqueue().result(30) == get_loop_thread_name.enqueue().result(30)
        with pytest.raises(JobFailed, match="JobTimeout"):
            sleep_forever.enqueue().result(30)


@pytest.mark.parametrize("generator_task", [count, acount], ids=["def", "async"])
@pytest.mark.parametrize("expected", [[1, 2], []], ids=["called", "skipped"])
def test_a_wrapped_generator_streams(store, generator_task, expected):
    job = generator_task.enqueue(len(expected))
    drain()
    assert (list(job.stream(timeout=30)), job.result(0)) == (expected, len(expected))


def test_an_unrecognised_stream_fails_once_with_the_cure(store):
    count_indirectly.enqueue(2)
    (job,) = drain(advance=600)
    assert (job.state, job.attempts) == ("failed", 1)
    assert "Make the decorator's wrapper a generator function" in job.history[-1].message


def test_a_partial_object_is_refused():
    with pytest.raises(InvalidTask, match="must be a function defined at module level"):
        task(partial(double.func, 3))
