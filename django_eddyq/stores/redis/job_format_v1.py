"""Format 1 of a stored job, which lua/shared/job_format_v1.lua describes. Python writes the body, and Lua the rest."""

import json
from typing import NamedTuple

from django_eddyq.compat.json_strings import quote_json_string
from django_eddyq.domain.jobs import JobAttributes, JobRecord, State


class StoredState(NamedTuple):
    """The values of a job's state, in their stored order."""

    losses: int
    attempts: int
    forgiven: int | None
    priority: int
    group: str
    history: str
    enqueued_at: int
    run_at: int
    queue: str
    state: str  # "ready" for a job that is running or has succeeded.
    worker: str
    started_at: int | None
    finished_at: int | None
    cancel_requested: bool
    keep: int | None
    key: str
    debounce: bool
    batch: str
    has_parents: bool
    large_body_size: int
    decode_level: int


STATE_FIELD_COUNT = len(StoredState._fields)


def encode_body_affixes(attributes: JobAttributes) -> tuple[str, str]:
    """Return the text before and the text after the payload's JSON string in the body of a job with `attributes`."""
    task, options, tags, metadata = map(
        quote_json_string, (attributes.task, attributes.options, attributes.tags, attributes.metadata)
    )
    return f"{task},", f",{options},{tags},{metadata}"


def decode_job(
    job_id: bytes, body: bytes, encoded_state: bytes, success: bytes | None, token: bytes, claim: bytes | None
) -> JobRecord:
    """Return the record of a job, given the reply of the Lua function `read_stored_job`."""
    task, payload, options, tags, metadata, *state_values = json.loads(b"[%b,%b]" % (body, encoded_state))
    stored = StoredState._make(state_values[:STATE_FIELD_COUNT])
    state, attempts, worker = stored.state, stored.attempts, stored.worker
    started_at, finished_at, result = stored.started_at, stored.finished_at, ""
    if claim:
        claim_fields = json.loads(claim)
        state, worker, started_at = State.RUNNING, claim_fields["worker"], int(claim_fields["at"])
    elif success:
        start_text, finish_text, worker, result = success.decode().split("\t")
        state, attempts = State.SUCCEEDED, attempts + 1
        started_at, finished_at = int(start_text), int(finish_text)
    return JobRecord(
        id=job_id.decode(),
        task=task,
        payload=payload,
        options=options,
        tags=tags,
        metadata=metadata,
        losses=stored.losses,
        attempts=attempts,
        forgiven=stored.forgiven,
        priority=stored.priority,
        group=stored.group,
        history=stored.history,
        enqueued_at=stored.enqueued_at,
        run_at=stored.run_at,
        queue=stored.queue,
        state=state,
        worker=worker,
        claim=int(token) if claim else None,
        started_at=started_at,
        finished_at=finished_at,
        result=result,
        cancel_requested=stored.cancel_requested,
        key=stored.key or None,
        debounce=stored.debounce,
        batch=stored.batch or None,
    )
