"""Redaction handles exceptions whose attributes cannot be set or read normally."""

import logging
import os
from dataclasses import dataclass
from traceback import extract_tb, format_exception

import pytest

from django_eddyq.compat.os_chdir import install_chdir_hook
from django_eddyq.domain.masking import MASK
from django_eddyq.worker.base.diagnostics.redaction import drop_worker_frames, redact_exception, redact_log_record


def raise_runtime_error(*args):
    raise RuntimeError("broken method")


def raise_system_exit(*args):
    raise SystemExit


@dataclass(frozen=True)
class FrozenError(Exception):
    code: int = 7


class BrokenList(list):
    __iter__ = raise_runtime_error


def create_error(base=Exception, args=(), **attributes):
    return lambda: type("UnusualError", (base,), attributes)(*args)


ERRORS = {
    "frozen": FrozenError,
    "str": create_error(__str__=raise_runtime_error, __repr__=raise_runtime_error),
    "str exits": create_error(__str__=raise_system_exit),
    "notes": create_error(__notes__=property(raise_runtime_error)),
    "notes list": create_error(__notes__=BrokenList()),
    "note": create_error(__notes__=[create_error(__str__=raise_runtime_error)()]),
    "eq": create_error(__eq__=raise_runtime_error, __hash__=raise_runtime_error, __bool__=raise_runtime_error),
    "getattr": create_error(__getattr__=raise_runtime_error),
    "getattribute": create_error(__getattribute__=raise_runtime_error),
    "cause": create_error(__cause__=property(raise_runtime_error), with_traceback=raise_runtime_error),
    "module": create_error(__module__=None),
    "syntax": lambda: SyntaxError("bad", ("file", "line", "offset", 5)),
    "group": create_error(
        ExceptionGroup, ("group", [KeyError()]), exceptions=property(raise_runtime_error), message=None
    ),
}


def raise_in_chain(error, relation, message):
    try:
        raise error
    except Exception:
        if relation == "itself":
            raise
        if relation == "context":
            raise ValueError(message)  # noqa: B904
    if relation == "cause":
        raise ValueError(message) from error
    raise ExceptionGroup(message, [error])


@pytest.mark.parametrize("message", ["no secret", "password=hunter2"])
@pytest.mark.parametrize("relation", ["itself", "cause", "context", "group"])
@pytest.mark.parametrize("kind", ERRORS)
def test_an_unusual_exception_is_logged_with_its_traceback(kind, relation, message):
    try:
        raise_in_chain(ERRORS[kind](), relation, message)
    except Exception as error:
        drop_worker_frames(error)
        record = logging.makeLogRecord({"msg": "%s", "args": (error,), "exc_info": (type(error), error, None)})
    assert redact_log_record(record)

    text = record.getMessage() + "".join(format_exception(record.exc_info[1]))
    assert "raise_in_chain" in text and "hunter2" not in text
    assert relation == "itself" or message.replace("hunter2", MASK) in text


def test_worker_frames_are_dropped_from_a_frozen_exception():
    try:
        exec("raise error", {"__name__": "django_eddyq.worker.execution.attempt", "error": FrozenError()})
    except FrozenError as error:
        drop_worker_frames(error)
        assert [frame.filename for frame in extract_tb(error.__traceback__)] == [__file__]
        assert redact_exception(error) is error


def test_the_frame_of_the_chdir_hook_is_dropped(monkeypatch, tmp_path):
    for name in ("chdir", "fchdir"):
        monkeypatch.setattr(os, name, getattr(os, name))  # Removes the hook after the test.
    install_chdir_hook(lambda: None)
    with pytest.raises(FileNotFoundError) as raised:
        os.chdir(tmp_path / "missing")
    drop_worker_frames(raised.value)
    assert [frame.filename for frame in extract_tb(raised.value.__traceback__)] == [__file__]


def test_deeply_nested_groups_are_masked():
    error = ValueError("password=hunter2")
    for _ in range(2000):
        error = ExceptionGroup("nested", [error])
    copy = redact_exception(error)
    while isinstance(copy, ExceptionGroup):
        copy = copy.exceptions[0]
    assert str(copy) == f"password={MASK}"
