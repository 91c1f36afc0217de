"""A user's code, for mypy alone. Each line that it must flag ends with the error's code."""

from collections.abc import AsyncIterator, Generator, Iterator
from datetime import timedelta
from typing import Any, assert_type

from django_eddyq import Backoff, Call, JobHandle, TaskContext, enqueue_batch, enqueue_many, resource, schedule, task


@task
def plain(order_id: int, *, note: str = "") -> str:
    return note


@task(queue_name="payments", backoff=Backoff(base=2), timeout=timedelta(seconds=5), retry_on=OSError)
def with_options(order_id: int) -> list[int]:
    return [order_id]


@task
def loose(order_id: int) -> Any:
    return order_id


@task
def mapping(order: dict[str, Any]) -> dict[str, Any]:
    return order


@task
async def coroutine(url: str) -> bytes:
    return url.encode()


@resource
def rate() -> Iterator[float]:
    yield 0.2


@task(takes_context=True)
def with_context(context: TaskContext, order_id: int) -> float:
    return assert_type(context.resource(rate), float)


@task(takes_context=True, max_attempts=2)
async def coroutine_with_context(context: TaskContext, url: str) -> int:
    return context.attempt


@task
def generator(prompt: str) -> Iterator[str]:
    yield prompt


@task(stream_limit=10)
async def async_generator(prompt: str) -> AsyncIterator[str]:
    yield prompt


@task(takes_context=True)
def generator_with_context(context: TaskContext, prompt: str) -> Generator[str]:
    yield prompt


@task(chunk_size=100)
def chunk(order_ids: list[int]) -> list[str | Exception]:
    return [str(order_id) for order_id in order_ids]


@task(chunk_size=100, chunk_wait=1, takes_context=True)
async def chunk_with_context(context: TaskContext, urls: list[str]) -> list[bool]:
    return [True for _ in urls]


@task(chunk_size=100)
def chunk_without_results(order_ids: list[int]) -> None:
    pass


async def make_valid_calls() -> None:
    assert_type(plain.enqueue(1, note="gift"), JobHandle[str])
    assert_type(plain.enqueue(order_id=1).result(timeout=5), str)
    assert_type(await (await plain.aenqueue(1)).aresult(), str)
    assert_type(plain.using(priority=5, run_after=60).using(unique=True).enqueue(1).result(), str)
    assert_type(plain.prepare(1), Call[str])
    assert_type(plain.get_result("1").result(), str)
    assert_type(enqueue_many(plain.prepare(n) for n in range(3))[0].result(), str)
    assert_type(with_options.enqueue(1).result(), list[int])
    assert_type(loose.enqueue(1).result(), Any)
    assert_type(mapping.enqueue({}).result(), dict[str, Any])
    assert_type(coroutine.enqueue("/").result(), bytes)
    assert_type(with_context.enqueue(1).result(), float)
    assert_type(coroutine_with_context.enqueue(url="/").result(), int)
    assert_type(generator.enqueue("Hi").result(), int)
    assert_type(async_generator.enqueue("Hi").result(), int)
    assert_type(generator_with_context.enqueue("Hi").result(), int)
    assert_type(chunk.enqueue(1).result(), str)
    assert_type(chunk_with_context.enqueue("/").result(), bool)
    chunk_without_results.enqueue(1)
    enqueue_many([plain.prepare(1), coroutine.prepare("/")])
    mixed = [plain.prepare(1), coroutine.prepare("/")]
    enqueue_batch(mixed, on_complete=with_context.prepare(1))
    schedule("nightly", plain.prepare(1), cron="0 3 * * *")


def use_task_of_job_and_call(job: JobHandle[str], call: Call[str], context: TaskContext) -> None:
    for its_task in (job.task, call.task, context.task_result.task):
        assert_type(its_task.name, str)
        assert_type(its_task.module_path, str)
        assert_type(its_task.queue_name, str)
        assert_type(its_task.priority, int)
        assert_type(its_task.timeout, float | None)
        its_task.using(priority=5).enqueue(*job.args, **job.kwargs).result()
        enqueue_many([its_task.prepare(1)])
        its_task.func(1)


async def make_invalid_calls() -> None:
    plain.enqueue("1")  # arg-type
    plain.enqueue()  # call-arg
    plain.enqueue(1, notes="gift")  # call-arg
    await plain.aenqueue("1")  # arg-type
    plain.prepare("1")  # arg-type
    plain.using(priority=5).enqueue("1")  # arg-type
    plain.using(priority="high")  # arg-type
    plain.using(prority=5)  # call-arg
    _ = plain.enqueue(1).task.prority  # attr-defined
    plain.enqueue(1).result() + 1  # operator
    with_options.enqueue("1")  # arg-type
    loose.enqueue("1")  # arg-type
    mapping.enqueue(1)  # arg-type
    coroutine.enqueue(1)  # arg-type
    with_context.enqueue("1")  # arg-type
    coroutine_with_context.enqueue("/", 1)  # call-arg
    generator.enqueue(1)  # arg-type
    async_generator.enqueue(1)  # arg-type
    generator_with_context.enqueue(1)  # arg-type
    chunk.enqueue([1])  # arg-type
    chunk_with_context.enqueue(1)  # arg-type
    chunk_without_results.enqueue("1")  # arg-type
    enqueue_many([plain.enqueue(1)])  # arg-type
    task(max_attempts="many")  # call-overload
