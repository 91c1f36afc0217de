"""Batches, and the dependencies of a waiting job on its parents (jobs or batches)."""

import json
from typing import NamedTuple

from django_eddyq.domain import history
from django_eddyq.domain.errors import JobCancelled

AFTER_BATCH_END = "held"  # The `JobAttributes.after` of a batch's callback, which only the batch's end releases.
BATCH_RETENTION_SECONDS = 7 * 86_400  # Seconds that an ended batch is kept, or longer while a job still refers to it.


class BatchRecord(NamedTuple):
    """A stored batch and the counts of its member jobs."""

    id: str
    total: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    created_at: int = 0
    finished_at: int | None = None  # When its last member finished. None until then.
    callback: str = ""  # The id of the job to release when it ends, or "".

    @property
    def pending(self) -> int:
        """The number of unfinished members."""
        return self.total - self.succeeded - self.failed - self.cancelled

    @property
    def final_state(self) -> str | None:
        """The state that its dependents see: None until it ends, and "succeeded" only if every member succeeded."""
        if self.finished_at is None:
            return None
        return "failed" if self.succeeded < self.total else "succeeded"


class BatchCommit(NamedTuple):
    """Records that a batch's initial members are all enqueued. A batch cannot end before it is committed.

    The outbox stores it as a JSON array, so the order of the fields is part of the stored format.
    """

    batch: str  # The batch's id.
    callback: str = ""  # The id of the job to release when the batch ends, or "".
    is_cross_store: bool = False  # Whether the callback is in another store than the members.


class Parent(NamedTuple):
    """A job or batch that a job waits for.

    Its stored form is a letter followed by the id: "j" for a job and "b" for a batch, in upper case if `has_succeeded`.
    """

    id: str
    is_batch: bool
    has_succeeded: bool  # Whether it is known to have succeeded, so that its deletion does not cancel the dependent.

    @classmethod
    def from_text(cls, text: str) -> Parent:
        return cls(text[1:], text[0] in "bB", text[0].isupper())

    def __str__(self) -> str:
        letter = "b" if self.is_batch else "j"
        return (letter.upper() if self.has_succeeded else letter) + self.id

    def evaluate_dependency(
        self, state: str | None, *, exists: bool, finished_at: int | None, retried_at: int | None
    ) -> str | None:
        """Return "" if the dependency is met, None if the dependent must wait, or else the reason to cancel it.

        `state`, `exists` and `finished_at` describe this parent. `retried_at` is the time of the dependent's manual
        retry, or None if there was none.
        """
        kind = "batch" if self.is_batch else "job"
        if not exists:
            return "" if self.has_succeeded else f"It waited for {kind} {self.id}, which no longer exists."
        if state in ("failed", "cancelled"):
            if retried_at is not None and (finished_at or 0) <= retried_at:
                return None  # The dependent waits for the parent to be retried too.
            return f"It waited for {kind} {self.id}, which did not succeed."
        return "" if state == "succeeded" else None


def parse_parents(after: str) -> list[Parent]:
    """Return the parents in a `JobAttributes.after`."""
    return [] if after == AFTER_BATCH_END else [Parent.from_text(text) for text in after.split()]


def get_stored_parents(options: str) -> list[Parent]:
    """Return the parents in a job's stored `options`, which remain after its dependency rows are deleted."""
    if '"after":' not in options:
        return []
    return [Parent.from_text(text) for text in json.loads(options).get("after") or ()]


def get_callback_batch_id(options: str) -> str:
    """Return the id of the batch whose callback has the stored `options`, or "" for any other job."""
    return str(json.loads(options).get("callback_of", "")) if '"callback_of"' in options else ""


def build_cancellation_history(reason: str, now: int) -> str:
    """Return the stored history of a job that is cancelled at the time `now`, before its first attempt."""
    record = history.HistoryRecord(None, "", None, now, *history.describe_exception(JobCancelled(reason)))
    return history.serialize_history([record])
