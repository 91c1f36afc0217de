"""Creates claim requests and their fencing tokens, and predicts whether a claim would find a job."""

import os
import secrets
from collections.abc import Iterator
from functools import cache
from itertools import count

from django_eddyq.conf import get_config
from django_eddyq.domain.claims import ClaimRequest
from django_eddyq.domain.limits import Rules
from django_eddyq.stores.interfaces import Store


@cache
def _get_token_sequence(pid: int) -> Iterator[int]:
    """Return a counter with a random start. Ascending tokens keep the index of running jobs compact.

    It is cached by `pid`, because a fork from C runs no at-fork hook that could reset it.
    """
    return count(secrets.randbits(62) + 1)


def create_token() -> int:
    """Return a new, positive fencing token. The store accepts a job's outcome only with the token of its claim."""
    return next(_get_token_sequence(os.getpid()))


def create_claim_request(queue: str, limit: int, worker_id: str, rules: Rules, startable: int) -> ClaimRequest:
    """Return a request for up to `limit` jobs, of which `startable` can start at once and the rest are prefetched."""
    is_lifo = get_config().get_queue(queue).order == "lifo"
    return ClaimRequest(queue, limit, worker_id, create_token(), rules, startable, is_lifo)


def can_start_within(store: Store, queue: str, rules: Rules, seconds: float) -> bool:
    """Return whether `rules` let a ready job of `queue` start within `seconds`.

    A job that waits for a running job to end does not count, since it may never start.
    """
    if queue in rules.paused_queues:
        return False
    delay = store.claims.get_start_delay(queue, rules)
    return delay is not None and delay <= seconds
