"""Makes a worker process collect garbage less often while its throughput is high. It runs in the control loop."""

import gc
from time import monotonic

MIN_SAMPLE_SECONDS = 0.02
HIGH_THROUGHPUT_JOBS_PER_SECOND = 5_000
HIGH_THROUGHPUT_GC_THRESHOLD = 20_000  # More than the number of objects in the jobs that are claimed at one time.


class GcTuner:
    """With thousands of tiny jobs a second, collections take a sixth of the time, and find only jobs about to end.

    At a lower throughput the project's threshold applies, since larger jobs may leave much memory in few objects.
    """

    def __init__(self) -> None:
        # The objects that exist by now live as long as the process, so the collector need not traverse them.
        gc.freeze()
        self._original_threshold = 0  # 0 unless the threshold is currently raised.
        self._sampled_at = monotonic()
        self._sampled_count = 0

    def adjust_threshold(self, finished_count: int) -> None:
        """Raise or restore the threshold of generation 0. `finished_count` is the process's total of finished jobs."""
        now = monotonic()
        elapsed = now - self._sampled_at
        if elapsed < MIN_SAMPLE_SECONDS:
            return
        jobs_per_second = (finished_count - self._sampled_count) / elapsed
        self._sampled_at, self._sampled_count = now, finished_count
        if jobs_per_second > HIGH_THROUGHPUT_JOBS_PER_SECOND:
            threshold = gc.get_threshold()[0]
            if 0 < threshold < HIGH_THROUGHPUT_GC_THRESHOLD:  # A threshold of 0 disables collection.
                self._original_threshold = threshold
                gc.set_threshold(HIGH_THROUGHPUT_GC_THRESHOLD)
        elif self._original_threshold:
            gc.set_threshold(self._original_threshold)
            self._original_threshold = 0
