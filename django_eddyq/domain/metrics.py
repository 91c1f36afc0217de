"""Counts of a queue's attempts, in time buckets. They are stored apart from the jobs, so pruning leaves them intact."""

from typing import NamedTuple

# The length of a bucket, in seconds.
MINUTE_PERIOD = 60
QUARTER_HOUR_PERIOD = 900
ALL_TIME_PERIOD = 0  # A single bucket that never ends.

# The seconds for which the buckets of each period are kept. Zero means forever.
RETENTION_SECONDS_BY_PERIOD = {MINUTE_PERIOD: 2 * 3600, QUARTER_HOUR_PERIOD: 25 * 3600, ALL_TIME_PERIOD: 0}


class AttemptCounts(NamedTuple):
    """The number of ended attempts, by result."""

    succeeded: int = 0
    failed: int = 0  # Failed attempts that were their job's last.
    retried: int = 0  # Failed attempts after which the job was scheduled again.
    waited_ms: int = 0  # The milliseconds from due time to start, summed over all these attempts.

    @property
    def attempts(self) -> int:
        return self.succeeded + self.failed + self.retried

    def add_counts(self, other: AttemptCounts) -> AttemptCounts:
        """Return the field-by-field sum."""
        return AttemptCounts(*map(sum, zip(self, other, strict=True)))


def get_bucket_start(period: int, timestamp: int) -> int:
    """Return the start of the `period`-second bucket that contains `timestamp`. Both times are seconds since 1970."""
    return timestamp - timestamp % period if period else 0
