"""Formats the output of `manage.py eddyq`: tables, JSON and progress lines."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from datetime import datetime, time
from time import monotonic
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone

from django_eddyq.compat.django_management import CommandStream, write_unstyled
from django_eddyq.domain.values import sanitize_text

MAX_CELL_LENGTH = 200
PROGRESS_DELAY_SECONDS = 1
TERMINAL_PROGRESS_INTERVAL_SECONDS = 0.2
LOG_PROGRESS_INTERVAL_SECONDS = 5
ANSI_ERASE_LINE = "\x1b[K"


def format_text(value: Any, max_length: int = MAX_CELL_LENGTH, keep: str = "") -> str:
    """Return `value` as truncated text, or "-" if it is empty. Control characters not in `keep` are escaped."""
    if value is None or value == "":
        return "-"
    if isinstance(value, datetime):
        local_time = timezone.localtime(value) if timezone.is_aware(value) else value
        value = f"{local_time:%Y-%m-%d %H:%M:%S}"
    return sanitize_text(str(value), max_length, keep=keep)


def format_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Return `rows` in left-aligned columns, under `headings` if there are any."""
    lines = [[format_text(cell) for cell in row] for row in rows]
    if headings:
        lines.insert(0, [heading.upper() for heading in headings])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)


def format_json(value: Any) -> str:
    return json.dumps(_to_serializable(value), cls=DjangoJSONEncoder)


def _to_serializable(value: Any) -> Any:
    """Convert `value` recursively to types that DjangoJSONEncoder accepts. Named tuples become dicts."""
    if is_dataclass(value):
        return {field.name: _to_serializable(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: _to_serializable(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return _to_serializable(value._asdict())
    if isinstance(value, frozenset):
        return _to_serializable(sorted(value))
    if isinstance(value, list | tuple):
        return [_to_serializable(item) for item in value]
    if isinstance(value, time):
        return value.isoformat()  # DjangoJSONEncoder rejects a time that has a time zone.
    return repr(value) if isinstance(value, bytes) else value


@contextmanager
def report_progress(stream: CommandStream, verb: str) -> Iterator[Callable[[int], None]]:
    """Yield a callback that writes "<verb> <count> so far…" to `stream`, but nothing in the first second.

    On a terminal it overwrites one line, which is erased at the end. Otherwise it appends a line at each interval.
    """
    is_terminal = stream.isatty()
    interval = TERMINAL_PROGRESS_INTERVAL_SECONDS if is_terminal else LOG_PROGRESS_INTERVAL_SECONDS
    next_write_at = monotonic() + PROGRESS_DELAY_SECONDS
    has_written = False

    def write_count(count: int) -> None:
        nonlocal next_write_at, has_written
        if monotonic() >= next_write_at:
            write_unstyled(stream, f"{verb} {count:,} so far…", ending="\r" if is_terminal else "\n")
            stream.flush()
            next_write_at = monotonic() + interval
            has_written = True

    try:
        yield write_count
    finally:
        if is_terminal and has_written:
            write_unstyled(stream, ANSI_ERASE_LINE)
