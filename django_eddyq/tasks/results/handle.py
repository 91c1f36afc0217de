"""JobHandle: refreshing a job, waiting for it, reading its stream, and cancelling or retrying it."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from datetime import timedelta
from typing import Any, cast

from asgiref.sync import sync_to_async
from django.utils.functional import cached_property

from django_eddyq.compat.django_tasks import JobNotFound
from django_eddyq.conf.stores import MEMORY_STORE_NAME
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import JobCancelled, JobExpired, JobFailed, StreamRestarted
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.streams import Progress
from django_eddyq.domain.values import abbreviate_repr, parse_seconds
from django_eddyq.stores.callbacks import is_callback_of_open_batch
from django_eddyq.stores.client import StoreClient
from django_eddyq.stores.registry import get_client, locate_job, prepare_for_write
from django_eddyq.tasks.base.task_protocol import TaskProtocol
from django_eddyq.tasks.base.templating import alters_data
from django_eddyq.tasks.results.job_waiter import JobWaiter, find_job_store_name
from django_eddyq.tasks.results.job_watcher import JobSnapshot, WaitCondition
from django_eddyq.tasks.results.stream_reader import StreamEvent, StreamReader
from django_eddyq.tasks.results.view import JOB_EXPIRED_CLASS_PATH, JobView
from django_eddyq.tasks.results.view import HistoryEntry as HistoryEntry


class JobHandle[R](JobView[R]):
    """A snapshot of a job. `refresh()` reads it again."""

    __module__ = "django_eddyq"  # Pickles refer to the public path.

    _stream_claim = 0  # The claim token of the run whose stream items this handle last yielded.
    duplicate = False  # Whether the enqueue's unique key matched, so that this is the job that already had the key.

    def __init__(self, record: JobRecord, task: TaskProtocol[R] | None = None, duplicate: bool = False) -> None:
        attributes = self.__dict__  # The base class is a frozen dataclass.
        attributes["record"] = record
        if duplicate:
            attributes["duplicate"] = True
        if task is not None:
            attributes["task"] = task

    def __repr__(self) -> str:
        return f"<Job {self.id} of {self.task_name}: {self.state}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobHandle) and self.id == other.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __reduce__(self) -> Any:
        # Only built-in types, so that the pickle contains no internal module path.
        fields = tuple(self.record._replace(state=str(self.record.state)))
        return self._unpickle, (fields, self.duplicate)

    @classmethod
    def _unpickle(cls, fields: tuple[Any, ...], duplicate: bool) -> Any:
        """Pickles contain this method's name and arguments, so keep both compatible."""
        return cls(JobRecord(*fields), None, duplicate)

    def refresh(self) -> None:
        self.replace_record(find_job(self.id)[1])

    async def arefresh(self) -> None:
        await sync_to_async(self.refresh)()
        # Cache `progress` now: reading it is a blocking query, which a coroutine cannot make.
        await sync_to_async(getattr)(self, "progress")

    def replace_record(self, record: JobRecord) -> None:
        """Replace `record` with a newer one, and discard the attributes cached from the old one."""
        preserved = {
            name: value for name, value in vars(self).items() if name in ("task", "duplicate", "_stream_claim")
        }
        if record.id != self.id:
            # When the outbox pushed this job, another job had its unique key.
            preserved = {"duplicate": True}
        vars(self).clear()
        vars(self).update(preserved, record=record)

    def result(self, timeout: float | timedelta | None = None) -> R:
        """Wait up to `timeout` seconds (None: indefinitely) for the job to finish, and return its result.

        Raise JobFailed, JobCancelled or TimeoutError.
        """
        waiter = self._create_waiter()
        return self._finish_wait(waiter.wait(WaitCondition(self.id), timeout), waiter, timeout)

    async def aresult(self, timeout: float | timedelta | None = None) -> R:
        waiter = self._create_waiter()
        return self._finish_wait(await waiter.wait_async(WaitCondition(self.id), timeout), waiter, timeout)

    def _create_waiter(self) -> JobWaiter:
        return JobWaiter(self.record, duplicate=self.duplicate)

    def _finish_wait(self, snapshot: JobSnapshot | None, waiter: JobWaiter, timeout: float | timedelta | None) -> R:
        if snapshot is None or snapshot.record is None:
            state = waiter.state_at_timeout
            detail = f"It is still {state}." if state else "Its store has not answered."
            seconds = parse_seconds(timeout, "timeout")
            raise TimeoutError(f"Job {self.id} has not finished after {seconds:g} s. {detail}")
        self.replace_record(snapshot.record)
        return self._get_result_or_raise()

    def stream(self, offset: int = 0, *, timeout: float | timedelta | None = None) -> Generator[Any]:
        """Yield a generator task's items in order, from index `offset`. At the job's end, raise as `result` does.

        `timeout` is the maximum wait for one item, in seconds. If the job is run again, StreamRestarted is raised.
        """
        return self._read_items(self._create_stream_reader(offset), timeout)

    def astream(self, offset: int = 0, *, timeout: float | timedelta | None = None) -> AsyncGenerator[Any]:
        return self._aread_items(self._create_stream_reader(offset), timeout)

    def _create_stream_reader(self, offset: int) -> StreamReader:
        if not self.has_stream:
            raise TypeError(f"{self.task_name} is not a generator, so its jobs have no stream. Use result().")
        return StreamReader(self._create_waiter(), offset, self._stream_claim, has_stream=True)

    def _read_items(self, reader: StreamReader, timeout: float | timedelta | None) -> Generator[Any]:
        with closing(reader.read_events(timeout)) as events:
            for event in events:
                if self._handle_stream_event(event, reader):
                    yield event.value

    async def _aread_items(self, reader: StreamReader, timeout: float | timedelta | None) -> AsyncGenerator[Any]:
        async with aclosing(reader.aread_events(timeout)) as events:
            async for event in events:
                if self._handle_stream_event(event, reader):
                    yield event.value

    def _handle_stream_event(self, event: StreamEvent, reader: StreamReader) -> bool:
        """Update this handle or raise, as `event` requires. Return whether the event is an item to yield."""
        if event.kind == "item":
            vars(self)["_stream_claim"] = reader.claim
        if event.kind == "timeout":
            raise TimeoutError(f"Job {self.id} has not yielded in time.")
        if event.kind == "restart":
            raise StreamRestarted(f"Job {self.id} is being run again. Drop its items, and call stream() again.")
        if event.kind == "end":
            self.replace_record(event.value)
            self._get_result_or_raise()
        return event.kind == "item"

    @cached_property
    def progress(self) -> Progress | None:
        """The progress that the task last reported. It is read from the store on first access after a refresh."""
        store = get_client(find_job_store_name(self.record)).get_store()
        stored = store.streams.read_stream(self.id).progress
        return Progress(*decode_value(stored)) if stored else None

    def _get_result_or_raise(self) -> R:
        """Return the finished job's result, or raise the exception for its state."""
        if self.state == State.CANCELLED:
            # A job that was retried manually no longer expires.
            if self.errors[-1].exception_class_path == JOB_EXPIRED_CLASS_PATH and self.record.forgiven is None:
                raise JobExpired(f"Job {self.id} ({self.task_name}) expired before it could start.")
            # An entry without a worker says why the store cancelled the job, such as a failed parent.
            reason = f" {self.history[-1].message}" if self.history and not self.history[-1].worker else ""
            raise JobCancelled(f"Job {self.id} ({self.task_name}) was cancelled.{reason}")
        if self.state == State.FAILED:
            last = self.history[-1]
            cause = get_client(MEMORY_STORE_NAME).get_store().jobs.get_exception(self.id)
            raise JobFailed(self.id, last.exception_class_path, last.message, last.traceback) from cause
        return cast(R, self._decoded_result)

    @alters_data
    def cancel(self) -> bool:
        """Cancel the job, or ask it to stop if it is running. Return False if it had already finished."""
        return self._apply_action("cancel")

    @alters_data
    def retry(self) -> bool:
        """Run a failed or cancelled job again, or a scheduled one now. Return whether the job was changed.

        Return False in any other state, if another job has its unique key, and for the cancelled callback of a batch
        that is still open, since it would run before the batch has ended.
        """
        return self._apply_action("retry")

    async def acancel(self) -> bool:
        return await sync_to_async(self.cancel)()

    async def aretry(self) -> bool:
        return await sync_to_async(self.retry)()

    def _apply_action(self, action: str) -> bool:
        changed = apply_job_action(self.id, action)
        self.refresh()
        return changed


def find_job(job_id: object) -> tuple[StoreClient, JobRecord]:
    """Return the client of the store that has the job `job_id`, and its record. Raise JobNotFound."""
    if isinstance(job_id, JobHandle):
        raise TypeError(f"Expected a job's id, not its handle {job_id!r}. Pass job.id.")
    if location := locate_job(str(job_id).strip()):
        return location
    raise JobNotFound(
        f"There is no job {abbreviate_repr(job_id)}. It may have been pruned, or its transaction rolled back."
    )


def apply_job_action(job_id: object, action: str) -> bool:
    """Apply `action`, which is "cancel", "retry" or "delete", to a job. Return whether it changed the job."""
    prepare_for_write()
    client, record = find_job(job_id)
    if action == "retry" and is_callback_of_open_batch(record):
        return False
    return bool(getattr(client, action)([record.id]))


def get_job(job_id: str) -> JobHandle[Any]:
    """Return the job `job_id`, from whichever store has it. Raise JobNotFound."""
    record = find_job(job_id)[1]
    return JobHandle(record, duplicate=record.id != str(job_id).strip())


async def aget_job(job_id: str) -> JobHandle[Any]:
    return await sync_to_async(get_job)(job_id)
