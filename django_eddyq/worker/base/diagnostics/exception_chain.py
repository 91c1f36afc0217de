"""Reads and copies an exception chain, including exceptions whose attributes cannot be set or read normally."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from traceback import TracebackException
from types import TracebackType
from typing import Any


def get_builtin_attribute(error: BaseException, name: str, base: type[BaseException] = BaseException) -> Any:
    """Return the built-in attribute `name` of `error`, bypassing any override in its class."""
    return vars(base)[name].__get__(error)


def get_traceback(error: BaseException) -> TracebackType | None:
    traceback: TracebackType | None = get_builtin_attribute(error, "__traceback__")
    return traceback


def list_exceptions(error: BaseException) -> list[BaseException]:
    """Return `error` and every exception reachable from it as a cause, a context or a group member, once each."""
    found: dict[int, BaseException] = {}
    pending: list[BaseException | None] = [error]
    while pending:
        current = pending.pop()
        if current is not None and id(current) not in found:
            found[id(current)] = current
            pending += [get_builtin_attribute(current, "__cause__"), get_builtin_attribute(current, "__context__")]
            pending += _get_group_members(current)
    return list(found.values())


def get_message(error: BaseException) -> str:
    """Return `str(error)` as a plain str, even if `__str__` returns a subclass, or a placeholder if it raises."""
    try:
        return str.__str__(str(error))
    except BaseException:
        return "<exception str() failed>"


def get_notes(error: BaseException) -> list[str]:
    with suppress(BaseException):
        notes = getattr(error, "__notes__", None)
        if notes is not None:
            return [str.__str__(str(note)) for note in (notes if isinstance(notes, list | tuple) else [notes])]
    return []


def is_formattable(error: BaseException) -> bool:
    """Return whether the traceback module, which log handlers use, can format `error` and its chain."""
    try:
        list(TracebackException.from_exception(error, limit=0).format())
    except BaseException:
        return False
    return True


def create_exception_class(module: str, name: str, base: type[BaseException] = Exception) -> type[BaseException]:
    """Return a new subclass of `base` that tracebacks show under `module` and the qualified `name`."""
    return type(name.rpartition(".")[2], (base,), {"__module__": module, "__qualname__": name})


def copy_chain(error: BaseException, transform: Callable[[str], str]) -> BaseException:
    """Return a copy of `error` and its chain, with `transform` applied to each message and note.

    The copies have new classes with the original names, since an original class may build its message from
    attributes and take any constructor arguments.
    """
    originals = list_exceptions(error)
    copies: dict[int, BaseException] = {}
    # A group is constructed from its members, so they are copied first. Nesting can exceed the recursion limit.
    pending = list(originals)
    while pending:
        members = _get_group_members(pending[-1])
        if uncopied_members := [member for member in members if id(member) not in copies]:
            pending += uncopied_members
            continue
        current = pending.pop()
        if id(current) not in copies:
            copied_members = [copies[id(member)] for member in members]
            copies[id(current)] = _copy_exception(current, copied_members, transform)
    for original in originals:
        copy = copies[id(original)]
        copy.__cause__ = copies.get(id(get_builtin_attribute(original, "__cause__")))
        copy.__context__ = copies.get(id(get_builtin_attribute(original, "__context__")))
        copy.__suppress_context__ = get_builtin_attribute(original, "__suppress_context__")
    return copies[id(error)]


def _get_group_members(error: BaseException) -> Sequence[BaseException]:
    is_group = issubclass(type(error), BaseExceptionGroup)
    return get_builtin_attribute(error, "exceptions", BaseExceptionGroup) if is_group else ()


def _copy_exception(
    error: BaseException, members: list[BaseException], transform: Callable[[str], str]
) -> BaseException:
    names = str(type(error).__module__), type(error).__qualname__
    if members:
        message = transform(get_builtin_attribute(error, "message", BaseExceptionGroup))
        copy = create_exception_class(*names, ExceptionGroup)(message, members)
    else:
        copy = create_exception_class(*names)(transform(get_message(error)))
    if notes := get_notes(error):
        copy.__notes__ = [transform(note) for note in notes]
    return copy.with_traceback(get_traceback(error))
