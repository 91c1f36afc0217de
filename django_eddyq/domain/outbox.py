"""What a Redis store reports about the jobs and batches of outbox entries."""

from enum import StrEnum
from typing import NamedTuple

from django_eddyq.domain.batches import AFTER_BATCH_END

# The minimum time after an entry's push for which the store remembers its id, and so ignores a repeated push.
RELAYED_ID_TTL_SECONDS = 3600.0

CALLBACK_MARKER = f'"after": "{AFTER_BATCH_END}"'  # A substring of `serialize_job`'s result for a batch's callback.


class EntryStatus(StrEnum):
    """The status in Redis of an outbox entry's job or batch. The values are stored."""

    MISSING = "missing"  # It was never pushed, or Redis has lost it.
    WAITING = "waiting"  # For its parents or, as a callback, for its batch.
    ACTIVE = "active"  # A scheduled, ready or running job, or a batch that is open or has unfinished dependents.
    FINISHED = "finished"  # It succeeded or failed.
    CANCELLED = "cancelled"  # Also a running job whose cancellation was requested.
    DELETED = "deleted"


UNFINISHED_STATUSES = (EntryStatus.WAITING, EntryStatus.ACTIVE)


class EntryState(NamedTuple):
    """An entry's status, with what a recovery needs to restore it."""

    status: EntryStatus
    # For WAITING, the ids of the parents that have succeeded. For FINISHED, the serialized outcome of a job that is a
    # batch member or has unfinished dependents.
    detail: str = ""
    has_dependents: bool = False  # Whether unfinished jobs depend on it.


class RecoveryCursor(NamedTuple):
    """The progress of a recovery. It is stored in Redis, so a data loss rolls it back with the restored jobs."""

    sequence: int  # The checkpoint at which the recovery began.
    stage: int  # The index of the current pass over the outbox entries.
    last_id: str  # The id of the last entry that this pass has processed, or "".

    def __str__(self) -> str:
        return f"{self.sequence} {self.stage} {self.last_id}"


class Checkpoint(NamedTuple):
    """A reading of the counter in Redis that detects data loss."""

    sequence: int  # The counter's value.
    has_lost_data: bool  # Whether the counter was below the highest value that the database has recorded.
    server_token: str  # Changes when the server restarts or fails over.
    changed_ids: list[str]  # The retained entries whose status may have changed. At most one page.
