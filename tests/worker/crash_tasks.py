"""Tasks that kill their process, and the healthy jobs that run in the same process."""

import asyncio
import os

from django_eddyq import task
from tests.support.ledger import record_event


@task(max_attempts=1)
async def wait_or_crash(key, should_crash=False):
    """Healthy and crashing jobs share this task, so that crash isolation cannot separate them by task name."""
    record_event("start", key=key)
    if should_crash:
        await asyncio.sleep(0.2)
        os._exit(1)
    await asyncio.sleep(2)
    record_event("end", key=key)


@task(chunk_size=8, chunk_wait=0.05, max_attempts=1)
def crash_chunk(keys):
    if "crash" in keys:
        os._exit(1)
