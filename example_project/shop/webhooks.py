"""Pretend webhook delivery, so that the example needs no network."""

import json
from typing import Any

OFFLINE_TENANT = "initech"


def post(tenant: str, event: dict[str, Any]) -> str:
    """Return what a real one would have sent to the tenant's endpoint."""
    if tenant == OFFLINE_TENANT:
        raise ConnectionRefusedError(f"The endpoint of {tenant} does not answer.")
    return f"{tenant} was sent {json.dumps(event)}"
