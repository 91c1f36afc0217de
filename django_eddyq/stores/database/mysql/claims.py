"""Claims on MySQL and MariaDB: planned claims run one at a time, and a claim that fails on a lock is retried soon."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import OperationalError

from django_eddyq.domain.claims import ClaimRequest, ClaimResult
from django_eddyq.domain.limits import Rules
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.models import Leader
from django_eddyq.stores.database.claim_planner import RETRY_DELAY_MICROS
from django_eddyq.stores.database.claimer import JobClaimer
from django_eddyq.stores.database.claims import DatabaseClaims
from django_eddyq.stores.database.mysql.dialect import is_lock_error

RETRY_DELAY_SECONDS = RETRY_DELAY_MICROS / MICROS_PER_SECOND


class MySQLClaimer(JobClaimer):
    @contextmanager
    def begin_planned_claim(self, request: ClaimRequest) -> Iterator[None]:
        with self._db.begin_write_transaction():
            # No named lock ends with the transaction, so this row serves as the mutex.
            self._db.upsert_rows([Leader(role="claims", holder=request.worker, until=0)], ["role"], "holder")
            yield


class MySQLClaims(DatabaseClaims):
    def claim_jobs(self, request: ClaimRequest) -> ClaimResult:
        try:
            return super().claim_jobs(request)
        except OperationalError as error:
            if not is_lock_error(error):
                raise
        return ClaimResult([], self._db.get_time(), False, RETRY_DELAY_SECONDS)

    def get_start_delay(self, queue: str, rules: Rules) -> float | None:
        try:
            return super().get_start_delay(queue, rules)
        except OperationalError as error:
            if not is_lock_error(error):
                raise
        return RETRY_DELAY_SECONDS
