"""Helpers for a project's own tests, which run jobs in the test's thread and list the enqueued jobs."""

from typing import Any

from django_eddyq.control import filters
from django_eddyq.domain.batches import get_callback_batch_id
from django_eddyq.domain.jobs import NOT_STARTED_STATES, JobRecord, State
from django_eddyq.stores.registry import list_stores, set_clock
from django_eddyq.tasks.results.handle import JobHandle
from django_eddyq.testing.clock import adjustable_clock, reset_clock
from django_eddyq.testing.fake_client import use_fake_clients
from django_eddyq.testing.job_runner import drain

__all__ = ["drain", "enqueued", "reset_clock"]

_NO_LIMIT = 10**9

# This runs at import, because a test may enqueue before it calls any helper.
set_clock(adjustable_clock)


def enqueued(task: Any = None) -> list[JobHandle[Any]]:
    """Return the jobs of `task` (default: of every task) that have not started, oldest first."""
    use_fake_clients()
    where = filters.parse_filters({"task": task, "state": NOT_STARTED_STATES})
    records = [record for store in list_stores() for record in reversed(store.jobs.find(where, _NO_LIMIT))]
    records.sort(key=lambda record: record.enqueued_at)
    return [JobHandle(record) for record in records if not _is_waiting_callback(record)]


def _is_waiting_callback(record: JobRecord) -> bool:
    """A batch's callback counts as enqueued only once its batch has ended."""
    return record.state == State.WAITING and bool(get_callback_batch_id(record.options))
