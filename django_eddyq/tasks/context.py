"""TaskContext: a running job's access to its own data, progress, resources, batch and parents."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, overload

from asgiref.sync import sync_to_async
from django.utils.functional import cached_property

from django_eddyq.compat import django_tasks
from django_eddyq.conf import get_config
from django_eddyq.domain.batches import Parent, get_callback_batch_id
from django_eddyq.domain.errors import Snooze, StoreUnavailable
from django_eddyq.tasks.enqueue.batches import BatchHandle, get_batch
from django_eddyq.tasks.resources import AsyncResource, JobResources, Resource
from django_eddyq.tasks.results.handle import JobHandle, get_job

OPEN_BATCH_SNOOZE_SECONDS = 1


class TaskContext(django_tasks.TaskContext):  # type: ignore[misc]
    """The first argument of a task that is declared with `takes_context=True`."""

    task_result: JobHandle[Any]
    _should_stop: Callable[[], bool]
    _resources: JobResources
    _report_progress: Callable[..., None]

    def __init__(
        self,
        job: JobHandle[Any],
        should_stop: Callable[[], bool],
        resources: JobResources,
        report_progress: Callable[..., None],
    ) -> None:
        # The base class is a frozen dataclass.
        object.__setattr__(self, "task_result", job)
        vars(self).update(_should_stop=should_stop, _resources=resources, _report_progress=report_progress)

    @property
    def job_id(self) -> str:
        return self.task_result.id

    @property
    def metadata(self) -> dict[str, Any]:
        return self.task_result.metadata

    @property
    def scheduled_for(self) -> datetime | None:
        """The time of the schedule tick that enqueued this job, or else its `run_after` time, if any."""
        return self.task_result.task.run_after

    @cached_property
    def batch(self) -> BatchHandle | None:
        """The batch of which this job is a member or the callback, or None."""
        job = self.task_result
        stored = json.loads(job.record.options or "{}")
        if "batch" in stored:
            store_name = get_config().get_queue(job.queue_name).store
            return BatchHandle(store_name, stored["batch"], member_job_id=job.id)
        batch_id = get_callback_batch_id(job.record.options)
        if not batch_id:
            return None
        batch = get_batch(batch_id)
        if not batch.is_finished:
            # Redis has lost the batch's end since the callback was released, so the counts are not final.
            raise Snooze(OPEN_BATCH_SNOOZE_SECONDS)
        return batch

    def preload_callback_batch(self) -> None:
        """Cache `batch` if this job is a callback, so that it is snoozed before its task starts rather than during."""
        if get_callback_batch_id(self.task_result.record.options):
            # A callback that never reads its batch does not need it.
            with suppress(django_tasks.JobNotFound, StoreUnavailable):
                _ = self.batch

    @cached_property
    def parents(self) -> list[Any]:
        """The jobs and batches given in `after`, in that order. None stands for one that no longer exists."""
        parents: list[Any] = []
        for stored_parent, _store_name in self.task_result.task.after or ():
            parent = Parent.from_text(stored_parent)
            try:
                parents.append(get_batch(parent.id) if parent.is_batch else get_job(parent.id))
            except django_tasks.JobNotFound:
                parents.append(None)
        return parents

    async def preload_batch_and_parents(self) -> None:
        """Cache `batch` and `parents` from a thread, since reading them would block an async task's event loop."""
        options = self.task_result.record.options
        if get_callback_batch_id(options) or '"after"' in options:
            await sync_to_async(lambda: (self.batch, self.parents))()

    @property
    def should_stop(self) -> bool:
        """True once a cancel, a timeout or a shutdown asks the task to end.

        A task that returns after seeing True has not succeeded: it is cancelled, timed out or requeued.
        """
        return self._should_stop()

    def set_progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Set the job's `progress`. This never blocks, and the value is stored at most five times a second."""
        self._report_progress(done, total, message)

    @overload
    def resource[T](self, provider: AsyncResource[T]) -> Awaitable[T]: ...
    @overload
    def resource[T](self, provider: Resource[T]) -> T: ...
    def resource(self, provider: Any) -> Any:
        """Return the value of a function marked `@resource`. Await it if that function is async."""
        return self._resources.get(provider)
