"""Tracks the claims whose reply was lost. The store may show their jobs as running, although no worker has them."""

from math import inf
from time import monotonic

from django_eddyq.domain.claims import RunningJob
from django_eddyq.stores.interfaces import Store

# A claim may reach the store long after its connection failed, so one check is not enough.
RECHECK_DURATION_SECONDS = 120


class UnconfirmedClaims:
    """Used by one fetcher thread. No rescue would find these jobs, since their worker keeps its lease."""

    def __init__(self, store: Store, queues: list[str]) -> None:
        self._store = store
        self._queues = queues
        self._deadlines: dict[int, float] = {}  # By claim token. Infinite until the first successful check.

    def add(self, token: int) -> None:
        """Call before sending the claim."""
        self._deadlines[token] = inf

    def confirm(self, token: int) -> None:
        """Call once the claim's reply has arrived."""
        del self._deadlines[token]

    def find_claimed_jobs(self) -> list[RunningJob]:
        """Return the jobs that the unconfirmed claims hold, and forget the claims that were checked for long enough."""
        if not self._deadlines:
            return []
        jobs = self._store.claims.list_running_jobs(claims=list(self._deadlines), queues=self._queues)
        now = monotonic()
        self._deadlines = {
            token: min(deadline, now + RECHECK_DURATION_SECONDS)
            for token, deadline in self._deadlines.items()
            if deadline > now
        }
        return jobs
