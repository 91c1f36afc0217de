"""Builds the summary and the details of a job for display, with its secrets masked."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django_eddyq.conf import get_config
from django_eddyq.control.inspection.reasons import Reason, list_reasons
from django_eddyq.domain import history
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.jobs import JobRecord, State, unpack_tags
from django_eddyq.domain.masking import MASK, extract_argument_secrets, get_masker, mask_arguments, mask_text
from django_eddyq.domain.streams import Progress
from django_eddyq.domain.values import MICROS_PER_SECOND, sanitize_text
from django_eddyq.stores.registry import get_client
from django_eddyq.tasks.base.datetimes import to_django_datetime
from django_eddyq.tasks.results.handle import HistoryEntry, JobHandle, find_job
from django_eddyq.tasks.secrets import (
    collect_secrets_to_mask,
    get_masking_cache,
    get_parameter_names,
    mask_group_and_tags,
)

MAX_PREVIEW_LENGTH = 120  # Characters.


@dataclass(frozen=True)
class JobSummary:
    id: str
    store: str
    task: str
    queue: str
    state: State
    priority: int
    group: str
    tags: list[str]
    batch_id: str | None
    attempts: int
    worker: str
    cancel_requested: bool
    enqueued_at: datetime
    run_at: datetime
    started_at: datetime | None  # The start of the latest attempt.
    finished_at: datetime | None
    duration: float | None  # Seconds that the last attempt took.
    arguments: str  # A truncated preview, or "…" if the arguments were too large to read.
    error: str  # The latest exception's class path.
    error_message: str


@dataclass(frozen=True)
class JobDetails(JobSummary):
    args: list[Any]
    kwargs: dict[str, Any]
    parameters: list[str]  # The names of `args`, as far as they are known.
    metadata: dict[str, Any]
    result: Any
    progress: Progress | None
    history: list[HistoryEntry]  # Each failed attempt, and each time that the job was requeued.
    reasons: list[Reason]  # Why it is not running.


def get_masked_call(job: JobRecord, secrets: list[str] | None = None) -> tuple[list[Any], dict[str, Any], list[str]]:
    """Return the masked args, the masked kwargs and the names of the args. `secrets` defaults to those of `job`."""
    secrets = collect_secrets_to_mask(job) if secrets is None else secrets
    try:
        args, kwargs = decode_value(job.payload)
    except ValueError, TypeError, LookupError:
        # A job with a corrupt payload must still be displayed.
        args, kwargs = [], {}
    names = get_parameter_names(job, len(args))
    args, kwargs = mask_arguments(args, kwargs, names, get_config().secret_names, secrets)
    # A string whose parameter name is unknown could be a secret.
    unnamed_args = [MASK if isinstance(value, str | bytes) else value for value in args[len(names) :]]
    return args[: len(names)] + unnamed_args, kwargs, names


def _get_masked_group_and_tags(job: JobRecord, store: str, secrets: list[str]) -> tuple[str, list[str]]:
    if not (job.group or job.tags):
        return "", []
    if job.payload:
        return mask_group_and_tags(job, secrets)
    # An index scan omits large payloads. The cache saves reading the full record at every refresh of a page.
    cache = get_masking_cache("jobs")
    key = (store, job.id, job.enqueued_at, job.group, job.tags)
    masked = cache.get(key)
    if not masked:
        records = get_client(store).get_store().jobs.get([job.id])
        if not records:
            return job.group and MASK, [MASK] * len(unpack_tags(job.tags))
        masked = cache[key] = mask_group_and_tags(records[0])
    group, tags = masked
    return group, list(tags)


def _format_arguments_preview(job: JobRecord, secrets: list[str]) -> str:
    if not job.payload:
        return "…"
    args, kwargs, _ = get_masked_call(job, secrets)
    preview = ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])
    if len(preview) > MAX_PREVIEW_LENGTH:
        preview = f"{preview[:MAX_PREVIEW_LENGTH]}…"
    return sanitize_text(preview, 2 * MAX_PREVIEW_LENGTH)


def build_job_summary(job: JobRecord, store: str, secrets: list[str] | None = None) -> JobSummary:
    """Return the masked summary of `job`, whose payload may be omitted. `secrets` defaults to those of `job`."""
    secrets = collect_secrets_to_mask(job) if secrets is None else secrets
    group, tags = _get_masked_group_and_tags(job, store, secrets)
    error, message = history.get_latest_error(job.history)
    # A job that was claimed and then requeued unstarted has a `started_at`, but no attempt.
    started_at = job.started_at if job.attempts or job.state == State.RUNNING else None
    duration = None
    if started_at and job.finished_at and job.state != State.CANCELLED:
        duration = (job.finished_at - started_at) / MICROS_PER_SECOND
    return JobSummary(
        id=job.id,
        store=store,
        task=job.task,
        queue=job.queue,
        state=State(job.state),
        priority=job.priority,
        group=group,
        tags=tags,
        batch_id=job.batch,
        attempts=job.attempts + (job.state == State.RUNNING),
        worker=job.worker if started_at else "",
        cancel_requested=bool(job.cancel_requested),
        enqueued_at=to_django_datetime(job.enqueued_at),
        run_at=to_django_datetime(job.run_at),
        started_at=to_django_datetime(started_at) if started_at else None,
        finished_at=to_django_datetime(job.finished_at) if job.finished_at else None,
        duration=duration,
        arguments=_format_arguments_preview(job, secrets),
        error=error,
        # Without the payload, the secrets that the message might quote are unknown.
        error_message=mask_text(message, secrets, get_config().secret_names) if job.payload and message else "",
    )


def details(job_id: str) -> JobDetails:
    """Return all the masked data of a job, and the reasons why it is not running. Raise JobNotFound if unknown."""
    client, record = find_job(job_id)
    store = client.get_store()
    job: JobHandle[Any] = JobHandle(record)
    result = decode_value(record.result or "null")
    secret_names = get_config().secret_names
    secrets = collect_secrets_to_mask(record)
    result_secrets = extract_argument_secrets([result], {}, (), secret_names)
    masker = get_masker(frozenset([*secrets, *result_secrets]), secret_names)
    args, kwargs, names = get_masked_call(record, secrets)
    reasons = list_reasons(record, store, masker)
    progress = job.progress if record.started_at else None
    return JobDetails(
        **vars(build_job_summary(record, store.name, secrets)),
        args=args,
        kwargs=kwargs,
        parameters=names,
        metadata=masker.mask_value(job.metadata),
        result=masker.mask_value(result),
        progress=progress and progress._replace(message=masker.mask_text(progress.message)),
        history=[
            replace(entry, message=masker.mask_text(entry.message), traceback=masker.mask_text(entry.traceback))
            for entry in job.history
        ],
        reasons=reasons,
    )
