"""Keeps passwords and jobs' secret arguments out of log records, whichever handler receives them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any

from django_eddyq.conf import load_config
from django_eddyq.conf.passwords import get_configured_passwords
from django_eddyq.domain.jobs import JobRecord
from django_eddyq.domain.masking import Masker, get_masker
from django_eddyq.tasks.secrets import find_job_secrets
from django_eddyq.worker.base.diagnostics.exception_chain import (
    copy_chain,
    get_message,
    get_notes,
    is_formattable,
    list_exceptions,
)
from django_eddyq.worker.base.diagnostics.masked_frames import is_frame_in_package, mask_frames, rebuild_traceback

# The `extra` fields that can be derived from a job's arguments.
MASKED_FIELDS = frozenset({"job_group", "job_tags"})
# The modules whose frames `drop_worker_frames` removes. The worker's patches, such as of `os.chdir`, are in compat.
_WORKER_MODULE_PREFIXES = ("django_eddyq.worker.", "django_eddyq.compat.")

# None outside `redact_job_secrets`.
_job_secrets: ContextVar[frozenset[str] | None] = ContextVar("eddyq_job_secrets", default=None)


@contextmanager
def redact_job_secrets(*jobs: JobRecord) -> Iterator[None]:
    """Mask the secret arguments of `jobs` in the records that the queue logs in this block. Blocks can be nested."""
    secrets = _job_secrets.get()
    if jobs:
        secrets = frozenset(secrets or ()).union(*map(find_job_secrets, jobs))
    token = _job_secrets.set(secrets)
    try:
        yield
    finally:
        _job_secrets.reset(token)


def redact_log_record(record: logging.LogRecord) -> bool:
    """A logging filter that masks secrets. It keeps the message's template, since error trackers group by it."""
    masker = _get_current_masker()
    if isinstance(record.args, tuple):
        record.args = tuple(_mask_log_argument(value, masker) for value in record.args)
    for field in MASKED_FIELDS.intersection(vars(record)):
        value = getattr(record, field)
        # Tag by tag, since the masker treats a list of two as a name and its value.
        masked = list(map(masker.mask_value, value)) if isinstance(value, list) else masker.mask_value(value)
        setattr(record, field, masked)
    if record.exc_info and (error := record.exc_info[1]) is not None:
        redacted_error = redact_exception(error)
        record.exc_info = type(redacted_error), redacted_error, redacted_error.__traceback__
    return True


def redact_job_log_record(record: logging.LogRecord) -> bool:
    """A filter for another package's logger, which applies `redact_log_record` only inside `redact_job_secrets`."""
    return _job_secrets.get() is None or redact_log_record(record)


def redact_exception(error: BaseException) -> BaseException:
    """Mask the variables in the frames of `error`, and return it.

    Return a masked copy instead if its chain quotes a secret or cannot be formatted.
    """
    masker = _get_current_masker()
    mask_frames(error, masker, _job_secrets.get(), set(get_configured_passwords()))
    texts = (text for exception in list_exceptions(error) for text in _list_texts(exception))
    if all(masker.mask_text(text) == text for text in texts) and is_formattable(error):
        return error
    return copy_chain(error, masker.mask_text)


def drop_worker_frames(error: BaseException) -> None:
    """Remove the worker's own frames from the tracebacks of `error` and its chain, in place.

    They are irrelevant and slow to format. Error trackers would also send their variables, which hold the payload.
    """
    for exception in list_exceptions(error):
        rebuild_traceback(exception, _exclude_worker_entries)


def _exclude_worker_entries(entries: list[TracebackType]) -> list[TracebackType]:
    return [entry for entry in entries if not is_frame_in_package(entry.tb_frame, _WORKER_MODULE_PREFIXES)]


def _get_current_masker() -> Masker:
    secrets = (_job_secrets.get() or frozenset()).union(get_configured_passwords())
    config = load_config()[0]
    return get_masker(secrets, config.secret_names)


def _mask_log_argument(value: Any, masker: Masker) -> Any:
    # isinstance() would read `value.__class__`, which can raise.
    if issubclass(type(value), BaseException):
        return masker.mask_text(get_message(value))
    return masker.mask_text(value) if isinstance(value, str) else value


def _list_texts(error: BaseException) -> list[str]:
    """Return what handlers show of `error`: Sentry prefers `message` and `detail`, and a SyntaxError has `text`."""
    texts = [get_message(error), *get_notes(error)]
    for name in ("message", "detail", "text"):
        with suppress(BaseException):
            texts.append(str(getattr(error, name)))
    return texts
