"""Enqueues prepared calls: routes them to their stores, applies middleware and builds their handles."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any, overload

from asgiref.sync import sync_to_async
from django.db import transaction

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.conf import cache_per_settings, get_config
from django_eddyq.conf.stores import DATABASE_STORE_NAME
from django_eddyq.domain.jobs import EnqueueResult, build_job_record
from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.stores.capacity import enqueue_within_capacity
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.registry import get_client, get_database_store, get_store_for_queue
from django_eddyq.tasks import registry, signals
from django_eddyq.tasks.base import backend_lookup
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.enqueue.backend_overrides import enqueue_through_backend, has_enqueue_override
from django_eddyq.tasks.enqueue.middleware_chain import apply_enqueue_middleware, is_firing_schedule, load_middleware
from django_eddyq.tasks.results.handle import JobHandle


class LazyHandles[R](Sequence[JobHandle[R]]):
    """The handles of a bulk enqueue. Each is created on first access, since most callers use none."""

    def __init__(self, calls: Sequence[Call[R]], result: EnqueueResult) -> None:
        self._calls = calls
        self._result = result
        self._handles: dict[int, JobHandle[R]] = {}

    def __len__(self) -> int:
        return len(self._calls)

    @overload
    def __getitem__(self, index: int) -> JobHandle[R]: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobHandle[R]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        # Indexing a range resolves negative indexes and slices, and raises IndexError.
        resolved = range(len(self._calls))[index]
        if isinstance(resolved, range):
            return [self[position] for position in resolved]
        if resolved not in self._handles:
            self._handles[resolved] = _build_handle(self._calls[resolved], self._result, resolved)
        return self._handles[resolved]

    def __repr__(self) -> str:
        return f"<{len(self)} job handles>"


def enqueue_call[R](call: Call[R]) -> JobHandle[R]:
    """Enqueue one call and return its handle. Every `task.enqueue()` arrives here, through TaskBackend."""
    store_name = _resolve_store_name(call.attributes.queue, call.attributes.task)
    (stored_call,), result = _submit_calls([call], store_name)
    job = _build_handle(stored_call, result, 0)
    if signals.task_enqueued.should_send() and not job.duplicate:
        signals.task_enqueued.send(job, robust=False)
    return job


def enqueue_many[R](calls: Iterable[Call[R]]) -> Sequence[JobHandle[R]]:
    """Enqueue prepared calls of any tasks, and return their handles in the same order."""
    if not isinstance(calls, Iterable):
        raise TypeError(
            f"enqueue_many takes a list or generator of task.prepare(…) calls, not {abbreviate_repr(calls)}."
        )
    calls = list(calls)
    if not calls:
        return []
    if set(map(type, calls)) != {Call}:
        index, item = next((index, call) for index, call in enumerate(calls) if type(call) is not Call)
        raise TypeError(f"enqueue_many takes task.prepare(…) calls, but item {index} is {abbreviate_repr(item)}.")
    # Most calls share the first one's task and attributes, and identity checks are cheaper than building each route.
    first = calls[0]
    others = [call for call in calls if call.attributes is not first.attributes or call.task is not first.task]
    routes = {(call.task.backend, call.attributes.queue, call.attributes.task) for call in (first, *others)}
    if any(has_enqueue_override(alias) for alias, _, _ in routes):
        uses_database_store = any(
            backend_lookup.find_eddyq_backend(alias) and get_store_for_queue(queue).name == DATABASE_STORE_NAME
            for alias, queue, _ in routes
        )
        with get_database_store().begin_task_transaction() if uses_database_store else nullcontext():
            return [enqueue_through_backend(call) for call in calls]
    store_names = {_resolve_store_name(queue, task_name) for _, queue, task_name in routes}
    jobs: Sequence[JobHandle[R]]
    if len(store_names) == 1:
        jobs = LazyHandles(*_submit_calls(calls, store_names.pop()))
    else:
        jobs = _submit_to_several_stores(calls)
    if signals.task_enqueued.should_send():
        for job in jobs:
            if not job.duplicate:
                signals.task_enqueued.send(job, robust=False)
    return jobs


async def aenqueue_many[R](calls: Iterable[Call[R]]) -> Sequence[JobHandle[R]]:
    return await sync_to_async(enqueue_many)(calls)


def enqueue_scheduled_calls[R](calls: Iterable[Call[R]]) -> Sequence[JobHandle[R]]:
    """Enqueue a schedule's `calls`, which belong to no tenant even if a tenant's request or test fires them."""
    with is_firing_schedule.set(True):
        return enqueue_many(calls)


def require_queue_accepts_task(queue: str, task_name: str) -> None:
    """Raise InvalidTask if `queue` is not declared, or its TASKS setting excludes `task_name`."""
    if queue not in get_config().queues:
        raise InvalidTask(get_config().format_undeclared_queue_error(queue))
    accepted_tasks = get_config().get_queue(queue).tasks
    if accepted_tasks is not None and {task_name, *registry.resolve_task(task_name).aliases}.isdisjoint(accepted_tasks):
        raise InvalidTask(
            f"Queue {queue!r} does not accept {task_name}. "
            f'Use another queue, or add it to EDDYQ["QUEUES"]["{queue}"]["TASKS"].'
        )


@cache_per_settings
def _resolve_store_name(queue: str, task_name: str) -> str:
    """Validate the queue and return its store's name. The client is not cached here, since tests can replace it."""
    require_queue_accepts_task(queue, task_name)
    return get_config().get_queue(queue).store


def _submit_calls[R](calls: Sequence[Call[R]], store_name: str) -> tuple[Sequence[Call[R]], EnqueueResult]:
    """Enqueue `calls` through any middleware. Return them with the middleware's changes, and the store's result."""
    if not load_middleware():
        return calls, _write_jobs(calls, store_name)
    with apply_enqueue_middleware(calls) as modified_calls:
        return modified_calls, _write_jobs(modified_calls, store_name)


def _write_jobs[R](calls: Sequence[Call[R]], store_name: str) -> EnqueueResult:
    client = get_client(store_name)
    jobs = [(call.attributes, call.payload) for call in calls]
    return enqueue_within_capacity(client, jobs) if get_config().bounded_queues else client.enqueue(jobs)


def _submit_to_several_stores[R](calls: Sequence[Call[R]]) -> Sequence[JobHandle[R]]:
    indexes_by_store: dict[str, list[int]] = {}
    for index, call in enumerate(calls):
        store_name = _resolve_store_name(call.attributes.queue, call.attributes.task)
        indexes_by_store.setdefault(store_name, []).append(index)
    jobs: dict[int, JobHandle[R]] = {}
    # In a transaction, pushes to external stores are deferred until the commit, so all jobs are enqueued or none.
    with transaction.atomic(using=get_database_alias()):
        for store_name, indexes in indexes_by_store.items():
            stored_calls, result = _submit_calls([calls[index] for index in indexes], store_name)
            jobs.update(zip(indexes, LazyHandles(stored_calls, result), strict=True))
    return [jobs[index] for index in range(len(calls))]


def _build_handle[R](call: Call[R], result: EnqueueResult, index: int) -> JobHandle[R]:
    """Return the handle of `call`, which was number `index` in the enqueue that returned `result`."""
    if index in result.duplicates:
        return JobHandle(result.duplicates[index], duplicate=True)
    record = build_job_record(result.ids[index], (call.attributes, call.payload), result.now)
    return JobHandle(record, call.task)
