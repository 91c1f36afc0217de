"""Where the next claim of ungrouped jobs may resume its index scan.

While an old snapshot prevents vacuum, the head of the ready index consists of dead entries, which every claim would
read again. So after a slow claim, the following ones start after the last claimed job. A job that commits late lies
before that position, so the position expires, and claims start from the head for a twentieth of the time.
"""

from typing import NamedTuple

# The expected duration of a claim that reads no dead entries.
CLAIM_OVERHEAD_SECONDS = 0.002
CLAIM_SECONDS_PER_JOB = 10e-6
LIFETIME_PER_WASTED_SECOND = 20
MAX_LIFETIME_SECONDS = 2


class ClaimPosition(NamedTuple):
    """The sort key of the last claimed job. The first three fields are the parameters of resume_condition.sql."""

    priority: int
    run_at: int
    id: int
    expires_at: float  # On the monotonic clock.


def get_position_lifetime(claim_seconds: float, job_count: int) -> float:
    """Return for how many seconds to resume after a claim from the head. It is negative if that claim was fast."""
    wasted_seconds = claim_seconds - CLAIM_OVERHEAD_SECONDS - job_count * CLAIM_SECONDS_PER_JOB
    return min(wasted_seconds * LIFETIME_PER_WASTED_SECOND, MAX_LIFETIME_SECONDS)
