"""Replaces traceback frames whose local variables, which error trackers send, could reveal a secret."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from reprlib import Repr
from types import FrameType, TracebackType
from typing import Any

from django.db.models import QuerySet
from django.views.debug import get_default_exception_reporter_filter

from django_eddyq.compat.cpython_frames import create_synthetic_frame, is_synthetic_frame
from django_eddyq.domain.masking import Masker
from django_eddyq.worker.base.diagnostics.exception_chain import get_traceback, list_exceptions

_PACKAGE_PREFIX = "django_eddyq."
# Error trackers and pytest read these as flags.
_FLAG_VARIABLES = ("__traceback_hide__", "__tracebackhide__")


class _VariableRepr(Repr):
    def repr_instance(self, value: Any, level: int) -> str:
        # repr() would run the query.
        return f"<QuerySet of {value.model.__name__}>" if isinstance(value, QuerySet) else repr(value)


# Strings are not truncated before masking, which could separate a secret from its label.
_variable_repr = _VariableRepr(maxstring=sys.maxsize, maxlong=sys.maxsize, maxdict=20, maxlist=20, maxtuple=20)


class MaskedVariable:
    """Replaces a local variable. Its masked repr() is computed only if something reads it."""

    __slots__ = ("_format",)

    def __init__(self, name: str, value: Any, masker: Masker) -> None:
        self._format = lambda: masker.mask_named_value([name], _variable_repr.repr(value))

    def __repr__(self) -> str:
        try:
            return str(self._format())
        except Exception:
            return "<repr() failed>"


def mask_frames(error: BaseException, masker: Masker, job_secrets: Collection[str] | None, passwords: set[str]) -> None:
    """Replace, in place, the frames of `error` and its chain that could hold a secret.

    `job_secrets` is None for an error that belongs to no job. If it passed through this package, any of its frames
    may hold some job's payload, so all lose their variables, as this package's own frames always do.
    """
    exceptions = list_exceptions(error)
    is_internal = job_secrets is None and any(
        is_frame_in_package(entry.tb_frame, _PACKAGE_PREFIX)
        for exception in exceptions
        for entry in list_traceback_entries(exception)
    )

    def mask_entry(entry: TracebackType) -> TracebackType:
        frame = entry.tb_frame
        if is_synthetic_frame(frame):  # Already masked.
            return entry
        if is_internal or is_frame_in_package(frame, _PACKAGE_PREFIX):
            return _replace_frame(entry, {})
        if job_secrets or _contains_password(frame, passwords):
            return _replace_frame(entry, _mask_variables(frame, masker))
        return entry

    for exception in exceptions:
        rebuild_traceback(exception, lambda entries: [mask_entry(entry) for entry in entries])


def is_frame_in_package(frame: FrameType, module_prefix: str | tuple[str, ...]) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(module_prefix)


def list_traceback_entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], get_traceback(error)
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def rebuild_traceback(
    error: BaseException, transform: Callable[[list[TracebackType]], Sequence[TracebackType]]
) -> None:
    """Give `error` a new traceback, made of the entries that `transform` returns for its current ones."""
    traceback = None
    for entry in reversed(transform(list_traceback_entries(error))):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    # Assigning `__traceback__` fails on a frozen dataclass.
    BaseException.with_traceback(error, traceback)


def _replace_frame(entry: TracebackType, variables: Mapping[str, Any]) -> TracebackType:
    """Return an entry with the same file, line and function as `entry`, whose frame has only `variables`."""
    frame = create_synthetic_frame(entry.tb_frame, entry.tb_lineno, variables)
    return TracebackType(None, frame, -1, entry.tb_lineno)


def _mask_variables(frame: FrameType, masker: Masker) -> dict[str, Any]:
    # Django's filter applies @sensitive_variables, which it could not find from the new frame.
    variables = get_default_exception_reporter_filter().get_traceback_frame_variables(None, frame)
    return {
        name: value is True if name in _FLAG_VARIABLES else MaskedVariable(name, value, masker)
        for name, value in list(variables)
    }


def _contains_password(frame: FrameType, passwords: set[str]) -> bool:
    return bool(passwords) and any(
        password in text for text in _list_strings(frame.f_locals, depth=3) for password in passwords
    )


def _list_strings(variables: Mapping[Any, Any], depth: int) -> Iterator[str]:
    """Yield the strings among `variables` and in their dicts, such as a driver's connection parameters."""
    for value in list(variables.values()):
        if type(value) is str:
            yield value
        elif type(value) is dict and depth > 1:
            yield from _list_strings(value, depth - 1)
