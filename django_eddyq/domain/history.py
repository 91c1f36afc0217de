"""A job's history: the bounded list of its errors and interruptions, and its stored form.

The stored text is a summary line (the latest record's exception class path, a tab and its message), followed by the
records as a JSON array of arrays. Listings and filters read only the summary line.
"""

import json
from collections.abc import Sequence
from traceback import TracebackException
from typing import Any, NamedTuple

from django_eddyq.domain.class_paths import to_current_path, to_stored_path
from django_eddyq.domain.errors import Retry
from django_eddyq.domain.format_version import require_format_version
from django_eddyq.domain.values import sanitize_text

FORMAT_VERSION = 1

# A HistoryRecord is stored as an array of these fields. A field can be renamed, but its index cannot change.
STORED_FIELDS = ("attempt", "worker", "started_at", "finished_at", "exception_class_path", "message", "traceback")

MAX_HISTORY_RECORDS = 10
MAX_TRACEBACK_LENGTH = 8_000
MAX_MESSAGE_LENGTH = 1_000
MAX_SUMMARY_LENGTH = 2_500  # Listings read only this many characters of a history.


class HistoryRecord(NamedTuple):
    """One error or interruption of a job."""

    attempt: int | None  # From 1. None if no attempt was counted, as for a lost worker, an unknown task or an expiry.
    worker: str  # The id of the worker that had claimed the job, or "".
    started_at: int | None  # None if the task was not started.
    finished_at: int
    exception_class_path: str  # Importable in this release. See class_paths.py.
    message: str
    traceback: str


def get_class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def find_reported_error(error: BaseException) -> BaseException:
    """Return the exception that caused a `Retry`, if any, or else `error`. Failures are grouped by its class."""
    if not isinstance(error, Retry):
        return error
    if error.__cause__ is not None:
        return error.__cause__
    if error.__suppress_context__ or error.__context__ is None:
        return error
    return error.__context__


def describe_exception(error: BaseException) -> tuple[str, str, str]:
    """Return the class path, message and traceback of `error`, truncated and with control characters escaped."""
    summary = TracebackException.from_exception(error)
    reported = find_reported_error(error)
    # Unlike str(error), TracebackException tolerates a __str__ that raises.
    message = str(summary if reported is error else TracebackException(type(reported), reported, None, limit=0))
    traceback = "".join(sanitize_text(part, MAX_TRACEBACK_LENGTH // 2, keep="\n\t") for part in summary.format())
    return (
        sanitize_text(get_class_path(type(reported)), MAX_MESSAGE_LENGTH),
        sanitize_text(message, MAX_MESSAGE_LENGTH),
        sanitize_text(traceback, MAX_TRACEBACK_LENGTH, keep="\n\t"),
    )


def parse_history(history: str) -> list[HistoryRecord]:
    """Return the records of a stored history, oldest first. Raise UnsupportedFormatError for a later version."""
    if not history:
        return []
    stored = json.loads(history.partition("\n")[2])
    require_format_version(stored, FORMAT_VERSION, "job history")
    return [_parse_record(stored_record) for stored_record in stored]


def serialize_history(records: Sequence[HistoryRecord]) -> str:
    """Serialize up to MAX_HISTORY_RECORDS `records`: the first (the original error) and the latest ones."""
    first, *others = records
    kept = [_serialize_record(record) for record in (first, *others[1 - MAX_HISTORY_RECORDS :])]
    latest = records[-1]
    return f"{to_stored_path(latest.exception_class_path)}\t{latest.message}\n{json.dumps(kept, separators=(',', ':'))}"


def get_latest_error(history: str) -> tuple[str, str]:
    """Return the latest record's class path and message, or two empty strings. `history` may be truncated."""
    path, _, message = history.partition("\n")[0].partition("\t")
    return to_current_path(path), message


def _parse_record(stored: list[Any]) -> HistoryRecord:
    fields = dict(zip(STORED_FIELDS, stored, strict=False))  # Ignores items that a newer release has appended.
    fields["exception_class_path"] = to_current_path(fields["exception_class_path"])
    return HistoryRecord(**fields)


def _serialize_record(record: HistoryRecord) -> list[Any]:
    fields = record._asdict()
    fields["exception_class_path"] = to_stored_path(record.exception_class_path)
    return [fields[field] for field in STORED_FIELDS]
