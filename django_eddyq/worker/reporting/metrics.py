"""Counts attempts and their wait times in memory, until they are added to the store's metrics."""

from array import array
from collections import defaultdict

from django_eddyq.domain.claims import StateTransition
from django_eddyq.domain.jobs import JobRecord, State
from django_eddyq.domain.metrics import AttemptCounts

MAX_BUFFERED_SAMPLES = 1000


class QueueMetricsCollector:
    """Collects one sample for each attempt in a queue: the microseconds from when its job was due until it started."""

    def __init__(self) -> None:
        # Arrays, because any thread can append to one without a lock.
        self.succeeded_wait_times = array("q")
        self._failed_wait_times = array("q")
        self._retried_wait_times = array("q")
        # The totals of the samples that have been removed from the arrays.
        self._succeeded_count = self._failed_count = self._retried_count = self._wait_micros = 0

    def record_transition(self, job: JobRecord, transition: StateTransition) -> None:
        """Add a sample if `transition` is a final failure or a retry."""
        wait_micros = (job.started_at or job.run_at) - job.run_at
        if transition.state == State.FAILED:
            self._failed_wait_times.append(wait_micros)
        elif transition.state == State.SCHEDULED and transition.attempts:
            self._retried_wait_times.append(wait_micros)

    def aggregate_samples(self) -> None:
        """Move the samples into the totals."""
        self._succeeded_count += self._consume_samples(self.succeeded_wait_times)
        self._failed_count += self._consume_samples(self._failed_wait_times)
        self._retried_count += self._consume_samples(self._retried_wait_times)

    def pop_attempt_counts(self) -> AttemptCounts:
        """Return the counts since the previous call."""
        self.aggregate_samples()
        wait_ms = max(0, self._wait_micros) // 1000
        counts = AttemptCounts(self._succeeded_count, self._failed_count, self._retried_count, wait_ms)
        self._succeeded_count = self._failed_count = self._retried_count = self._wait_micros = 0
        return counts

    def _consume_samples(self, wait_times: array[int]) -> int:
        """Move `wait_times` into the total wait, and return how many. Those appended meanwhile stay in the array."""
        samples = wait_times[:]
        del wait_times[: len(samples)]
        self._wait_micros += sum(samples)
        return len(samples)


class StoreMetricsCollector(defaultdict[str, QueueMetricsCollector]):
    """The collectors of one store, by queue name."""

    def __init__(self) -> None:
        super().__init__(QueueMetricsCollector)

    def aggregate_samples(self) -> None:
        """Bound the memory that samples use between calls of `pop_attempt_counts`."""
        for collector in list(self.values()):
            if len(collector.succeeded_wait_times) > MAX_BUFFERED_SAMPLES:
                collector.aggregate_samples()

    def pop_attempt_counts(self) -> dict[str, AttemptCounts]:
        """Return the counts since the previous call, for each queue that has had attempts."""
        counts_by_queue = {queue: collector.pop_attempt_counts() for queue, collector in list(self.items())}
        return {queue: counts for queue, counts in counts_by_queue.items() if counts.attempts}
