"""The recent problems of one worker. Its heartbeats store them, and `health()` reports them."""

from time import monotonic

from django_eddyq.domain.values import sanitize_text
from django_eddyq.domain.workers import WorkerProblem

PROBLEM_TTL_SECONDS = 15 * 60.0
MAX_DETAIL_LENGTH = 300


class RecentProblems:
    """Keeps the latest problem of each code. Safe to use from any thread."""

    def __init__(self) -> None:
        self._latest_by_code: dict[
            str, tuple[WorkerProblem, float]
        ] = {}  # With the `monotonic()` time at which it expires.

    def add(self, code: str, subject: str, detail: str = "") -> None:
        """Record a problem about `subject`. `health()` shows `detail`, so it must not quote a job's arguments."""
        problem = WorkerProblem(code, subject, sanitize_text(detail, MAX_DETAIL_LENGTH))
        self._latest_by_code[code] = problem, monotonic() + PROBLEM_TTL_SECONDS

    def get_unexpired_problems(self) -> list[WorkerProblem]:
        return [problem for problem, expires_at in self._latest_by_code.copy().values() if expires_at > monotonic()]
