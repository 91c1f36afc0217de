"""Whether and when a failed attempt is followed by another."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from django_eddyq.domain.class_paths import to_current_path
from django_eddyq.domain.errors import Fail, JobTimeout, Retry
from django_eddyq.domain.history import get_class_path
from django_eddyq.domain.values import parse_seconds

DEFAULT_MAX_ATTEMPTS = 3
DEFAULT_BACKOFF_CAP_SECONDS = 300


@dataclass(frozen=True, init=False)
class Backoff:
    """Exponential backoff: `base` seconds after the first attempt, times `factor` for each further one, up to `cap`.

    Each delay varies randomly by up to the fraction `jitter`, so that jobs which failed together do not retry together.
    """

    # A job's options store these as an array, so their order must not change.
    base: float
    cap: float
    factor: float
    jitter: float

    def __init__(
        self, base: float | timedelta = 1, cap: float | timedelta | None = None, factor: float = 2, jitter: float = 0.25
    ) -> None:
        if not isinstance(factor, int | float) or not 1 <= factor <= 1000:
            raise ValueError(f"Backoff(factor=…) must be a number from 1 to 1000, not {factor!r}.")
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise ValueError(f"Backoff(jitter=…) must be a fraction from 0 to 1, not {jitter!r}.")
        base = parse_seconds(base, "Backoff(base=…)")
        cap = max(base, DEFAULT_BACKOFF_CAP_SECONDS) if cap is None else parse_seconds(cap, "Backoff(cap=…)")
        vars(self).update(base=base, cap=cap, factor=float(factor), jitter=float(jitter))

    def __call__(self, attempt: int) -> float:
        """Return the delay in seconds after the attempt numbered `attempt`, from 1."""
        delay = min(self.cap, self.base * self.factor ** min(attempt - 1, 100))
        return random.uniform(delay * (1 - self.jitter), min(self.cap, delay * (1 + self.jitter)))


@dataclass(frozen=True)
class RetryPolicy:
    """The retry options that apply to one job."""

    max_attempts: int = DEFAULT_MAX_ATTEMPTS
    backoff: Callable[[int], float | timedelta] = Backoff()  # From an attempt's number to the delay after it.
    retry_on: tuple[str, ...] | None = None  # The class paths of the exceptions to retry. None retries all.

    def get_retry_delay(self, error: BaseException, attempt: int) -> float | None:
        """Return the seconds until the next attempt, or None if `error` in attempt number `attempt` fails the job."""
        if attempt >= self.max_attempts or not self._is_retryable(error):
            return None
        if isinstance(error, Retry) and error.after is not None:
            return error.after
        return parse_seconds(self.backoff(attempt), "The backoff's result")

    def _is_retryable(self, error: BaseException) -> bool:
        if isinstance(error, Fail):
            return False
        if self.retry_on is None or isinstance(error, Retry | JobTimeout):
            return True
        retryable_paths = set(map(to_current_path, self.retry_on))
        return any(get_class_path(cls) in retryable_paths for cls in type(error).__mro__)
