"""Tasks for schedules. This module declares none, since they would fire in every test."""

from datetime import UTC

from django_eddyq import task
from tests.support.ledger import record_event, wait_for_gate


@task(takes_context=True)
def tick(context, key="tick", gate=None):
    record_event("tick", key=key, at=context.scheduled_for.astimezone(UTC).isoformat())
    if gate:
        wait_for_gate(gate)


@task(takes_context=True, max_attempts=2)
def fails_once(context):
    record_event("tick", key="tick", at=context.scheduled_for.astimezone(UTC).isoformat())
    if context.attempt == 1:
        raise RuntimeError("Not yet.")
