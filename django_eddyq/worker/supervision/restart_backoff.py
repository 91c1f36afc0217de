"""Delays the replacement of crashed worker processes, with exponential backoff."""

from time import monotonic

from django_eddyq.worker.supervision.child_process import ChildProcess

BASE_DELAY_SECONDS = 0.05
MAX_DELAY_SECONDS = 30
MAX_DELAY_AFTER_JOB_CRASH_SECONDS = 0.5
STABLE_UPTIME_SECONDS = 10  # The crash of a process that ran for this long resets the backoff.


class RestartBackoff:
    def __init__(self) -> None:
        self.next_start_at = 0.0  # The monotonic time before which no replacement starts.
        self.failed_start_count = 0  # How many children in a row have crashed before their worker had started.
        self._crash_count = 0  # Since the backoff was reset. It includes the failed starts.

    @property
    def has_crashed_after_start(self) -> bool:
        """Whether a child has recently crashed although its worker had started, so that a job may be the cause."""
        return self._crash_count > self.failed_start_count

    def record_exit(self, child: ChildProcess) -> None:
        has_failed_to_start = child.has_crashed and not child.has_started
        self.failed_start_count = self.failed_start_count + 1 if has_failed_to_start else 0
        if not child.has_crashed:
            return
        was_stable = monotonic() - child.spawned_at > STABLE_UPTIME_SECONDS
        self._crash_count = 1 if was_stable else self._crash_count + 1
        # If a job caused the crash, the replacement will work, and other jobs are waiting for it.
        max_delay = MAX_DELAY_AFTER_JOB_CRASH_SECONDS if child.slot_table.get_running_jobs() else MAX_DELAY_SECONDS
        delay = BASE_DELAY_SECONDS * 2 ** min(self._crash_count - 1, 20)
        self.next_start_at = monotonic() + min(delay, max_delay)
