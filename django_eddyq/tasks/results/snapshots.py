"""The conditions that callers wait for, and the bulk read of job snapshots against which they are tested."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from django_eddyq.domain.errors import StoreUnavailable
from django_eddyq.domain.jobs import FINISHED_STATES, JobRecord, State
from django_eddyq.domain.streams import JobStatus, StreamPage
from django_eddyq.stores.batching import split_into_batches
from django_eddyq.stores.interfaces import Store
from django_eddyq.stores.registry import get_client

MAX_IDS_PER_READ = 200


class JobSnapshot(NamedTuple):
    status: JobStatus | None  # None if there is no such job.
    stream_page: StreamPage = StreamPage()
    record: JobRecord | None = None  # Read only once the job has finished and `stream_page` has no more items.


class WaitCondition(NamedTuple):
    """Met when the job has finished or is missing, or, with an `offset`, when its stream differs from these values."""

    job_id: str
    offset: int | None = None  # The number of stream items that the caller has read. None to ignore the stream.
    claim: int = 0  # The claim token of the run that the caller last saw.
    progress: str | None = None  # The encoded progress that the caller last saw. None to ignore progress.
    is_immediate: bool = False  # If True, any snapshot meets the condition.

    def is_met(self, snapshot: JobSnapshot) -> bool:
        status, page, _ = snapshot
        if self.is_immediate or status is None or status.state in FINISHED_STATES:
            return True
        if self.offset is None:
            return False
        return page.length > self.offset or page.claim != self.claim or self.progress not in (None, page.progress)


def read_job_snapshots(
    store_name: str,
    conditions: Collection[WaitCondition],
    translate_outbox_errors: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> dict[WaitCondition, JobSnapshot]:
    """Return a snapshot for each of `conditions`, except those whose job may be in an outbox that is unavailable.

    `translate_outbox_errors` wraps the outbox queries, and converts a database outage to StoreUnavailable.
    """
    client = get_client(store_name)
    store = client.get_store()
    job_ids = list({condition.job_id for condition in conditions})
    statuses: dict[str, JobStatus] = {}
    for id_batch in split_into_batches(job_ids, MAX_IDS_PER_READ):
        statuses |= store.jobs.get_statuses(id_batch)

    records: dict[str, JobRecord] = {}
    if client.defers_pushes and (missing_ids := [job_id for job_id in job_ids if job_id not in statuses]):
        # These may still be in the outbox.
        try:
            with translate_outbox_errors() if client.uses_database else nullcontext():
                unpushed = client.get_statuses(missing_ids)
                statuses |= unpushed
                finished_ids = [job_id for job_id, status in unpushed.items() if status.state in FINISHED_STATES]
                records = {record.id: record for record in client.get(finished_ids)}
        except StoreUnavailable:
            conditions = [condition for condition in conditions if condition.job_id not in missing_ids]

    # Streams are read after statuses, so that the stream of a job that was seen as finished is complete.
    positions = {(condition.job_id, condition.offset) for condition in conditions if condition.job_id in statuses}
    snapshots = {}
    final_positions = []
    for job_id, offset in positions:
        status = statuses[job_id]
        page = _read_stream_page(store, status, offset)
        snapshots[job_id, offset] = JobSnapshot(status, page)
        if status.state in FINISHED_STATES and not page.items:
            final_positions.append((job_id, offset))

    # A status's id differs from the requested one if the outbox replaced the job with a duplicate.
    unread_ids = list({statuses[job_id].id for job_id, _ in final_positions} - records.keys())
    for id_batch in split_into_batches(unread_ids, MAX_IDS_PER_READ):
        records |= {record.id: record for record in store.jobs.get(id_batch)}
    for job_id, offset in final_positions:
        snapshots[job_id, offset] = _build_final_snapshot(store, records.get(statuses[job_id].id), offset)
    return {
        condition: snapshots.get((condition.job_id, condition.offset), JobSnapshot(None)) for condition in conditions
    }


def _build_final_snapshot(store: Store, record: JobRecord | None, offset: int | None) -> JobSnapshot:
    """Return a snapshot consistent with `record`: the job may have been deleted or retried since the status read."""
    if record is None:
        return JobSnapshot(None)
    status = JobStatus(record.id, record.state, record.claim)
    page = _read_stream_page(store, status, offset)
    return JobSnapshot(status, page, record if status.state in FINISHED_STATES and not page.items else None)


def _read_stream_page(store: Store, job: JobStatus, offset: int | None) -> StreamPage:
    """Return the job's stream from `offset`. The stream of an earlier run is ignored once the job is to run again."""
    if offset is None or (job.state not in FINISHED_STATES and job.state != State.RUNNING):
        return StreamPage()
    page = store.streams.read_stream(job.id, offset)
    return page if job.state in FINISHED_STATES or page.claim == job.claim else StreamPage()
