"""The stored JSON of a run whose claim Redis has lost. Earlier releases share it, so it must not change.

It has the claim's `token` (as text) and `worker`. A run that has ended also has an array: `success` or `outcome`.
"""

import json

from django_eddyq.domain.claims import JobSuccess, StateTransition
from django_eddyq.domain.jobs import State


def serialize_unfinished_run(token: int, worker_id: str) -> str:
    return json.dumps({"token": str(token), "worker": worker_id})


def serialize_ended_run(outcome: JobSuccess | StateTransition, worker_id: str) -> str:
    if not isinstance(outcome, StateTransition):
        return json.dumps({"token": str(outcome[1]), "worker": worker_id, "success": outcome})
    values = [
        outcome.id,
        outcome.claim,
        outcome.queue,
        outcome.state,
        outcome.delay,
        outcome.attempts,
        outcome.losses,
        outcome.history,
        outcome.hold,
    ]
    return json.dumps({"token": str(outcome.claim), "worker": worker_id, "outcome": values})


def deserialize_outcome(run_json: bytes) -> JobSuccess | StateTransition:
    """Return the `outcome` that was passed to `serialize_ended_run`."""
    run = json.loads(run_json)
    if "success" in run:
        return tuple(run["success"])
    job_id, claim, queue, state, delay, attempts, losses, history, hold = run["outcome"]
    return StateTransition(
        job_id, claim, queue, State(state), delay=delay, attempts=attempts, losses=losses, history=history, hold=hold
    )
