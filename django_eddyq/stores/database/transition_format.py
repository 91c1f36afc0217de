"""The stored form of a deferred transition. Workers of other releases read it, so its keys must not change."""

import json
from typing import Any

from django_eddyq.domain.claims import JobSuccess, StateTransition
from django_eddyq.domain.jobs import State

type Transition = JobSuccess | StateTransition
"""Both start with the job's id and its claim token."""


def build_transition_dict(transition: StateTransition) -> dict[str, Any]:
    """Return `transition` under its stored keys, which are also the names in apply_transitions.sql."""
    return {
        "id": transition.id,
        "claim": transition.claim,
        "queue": transition.queue,
        "state": transition.state,
        "delay": transition.delay,
        "attempts": transition.attempts,
        "losses": transition.losses,
        "history": transition.history,
        "hold": transition.hold,
    }


def dump_transition(transition: Transition) -> str:
    """Return ASCII JSON: an object for a StateTransition, and an array for a JobSuccess."""
    if isinstance(transition, StateTransition):
        return json.dumps(build_transition_dict(transition))
    job_id, claim_token, started_at, finished_at, result = transition
    return json.dumps([job_id, claim_token, started_at, finished_at, result])


def load_transition(text: str) -> Transition:
    """Invert `dump_transition`. Unknown keys are ignored: during a deploy, a newer release may have written them."""
    stored = json.loads(text)
    if isinstance(stored, list):
        return tuple(stored)
    return StateTransition(
        id=stored["id"],
        claim=stored["claim"],
        queue=stored["queue"],
        state=State(stored["state"]),
        delay=stored.get("delay", 0),
        attempts=stored.get("attempts", 0),
        losses=stored.get("losses", 0),
        history=stored.get("history"),
        hold=stored.get("hold", ""),
    )
