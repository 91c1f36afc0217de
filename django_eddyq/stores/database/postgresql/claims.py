"""Claims and promotions on PostgreSQL, each in one round trip, so that a worker that freezes holds no lock."""

import time
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from zlib import crc32

from django_eddyq.domain.claims import (
    CLAIMED_FIELDS,
    ID_INDEX,
    PAYLOAD_INDEX,
    RUN_AT_INDEX,
    ClaimedRow,
    ClaimRequest,
    ClaimResult,
)
from django_eddyq.domain.limits import UNLIMITED
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE, MAX_BATCH_BYTES
from django_eddyq.stores.database.claimer import MAX_TIME, ClaimAllocation, JobClaimer
from django_eddyq.stores.database.claims import DatabaseClaims
from django_eddyq.stores.database.postgresql.claim_position import ClaimPosition, get_position_lifetime
from django_eddyq.stores.database.postgresql.dialect import SQL_PACKAGE, PostgreSQLDialect, format_array
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.interfaces import DEBOUNCE_RECHECK_MICROS

ADVISORY_LOCK_SPACE = crc32(b"eddyq") >> 1
ADVISORY_LOCK_COUNT = 64  # Groups share them (lock striping): one for each group could fill the server's lock table.
PRIORITY_INDEX = CLAIMED_FIELDS.index("priority")
RESUME_CONDITION = load_sql("resume_condition", SQL_PACKAGE)


class PostgreSQLClaimer(JobClaimer):
    _db: PostgreSQLDialect

    def claim_ungrouped(self, request: ClaimRequest) -> ClaimResult | None:
        params = {**request._asdict(), "max_bytes": MAX_BATCH_BYTES}
        started_at = time.monotonic()
        position = self._db.claim_positions.pop(request.queue, None)
        if position and position.expires_at > started_at:
            sql = self._db.render_statement("claim_ungrouped", resume_condition=RESUME_CONDITION)
            cursor = self._db.execute(sql, params | position._asdict())
        else:
            position = None
            sql = self._db.render_statement("claim_ungrouped", resume_condition="")
            cursor = self._db.execute(sql, params, prepare=True)
        ended_at = time.monotonic()
        rows = cursor.fetchall()
        cursor.nextset()
        now, has_no_groups, first_wake_time = cursor.fetchone()
        if not rows and not has_no_groups:
            return None

        has_more = True
        if len(rows) == request.limit:
            if position:
                expires_at = position.expires_at
            else:
                expires_at = ended_at + get_position_lifetime(ended_at - started_at, len(rows))
            last_row = rows[-1]
            self._db.claim_positions[request.queue] = ClaimPosition(
                last_row[PRIORITY_INDEX], last_row[RUN_AT_INDEX], int(last_row[ID_INDEX]), expires_at
            )
        elif sum(len(row[PAYLOAD_INDEX]) for row in rows) <= MAX_BATCH_BYTES:
            if position:
                # Nothing is left after the position, which is now removed. Claim the remainder from the head.
                remainder = self.claim_ungrouped(request._replace(limit=request.limit - len(rows)))
                return remainder._replace(rows=[*rows, *remainder.rows]) if remainder else ClaimResult(rows, now, True)
            has_more = not has_no_groups
        retry_delay = None if first_wake_time is None else max(0, first_wake_time - now) / MICROS_PER_SECOND
        return ClaimResult(rows, now, has_more, retry_delay)

    def begin_planned_claim(self, request: ClaimRequest) -> AbstractContextManager[object]:
        return nullcontext()  # claim_allocations.sql checks the limits again, under advisory locks.

    def list_next_groups(self, queue: str, priority: int, after: str, limit: int) -> list[str]:
        params = {"queue": queue, "priority": priority, "after": after, "limit": limit}
        return [group for (group,) in self._db.run_query("list_next_groups", params)]

    def claim_allocations(
        self, request: ClaimRequest, allocations: Sequence[ClaimAllocation], queue_allocation: ClaimAllocation, now: int
    ) -> Sequence[ClaimedRow]:
        items = [queue_allocation, *allocations]
        locks = {crc32(item.group.encode()) % ADVISORY_LOCK_COUNT for item in items if item.limit != UNLIMITED}
        params = request._asdict() | {
            "max_bytes": MAX_BATCH_BYTES,
            "queue_limiter": queue_allocation.group,
            "lock_space": ADVISORY_LOCK_SPACE,
            "locks": format_array(sorted(locks)),
            "names": [item.group for item in items],
            "buckets": [item.limit.get_bucket_name(item.group) if item.limit.rate else "" for item in items],
            "priorities": format_array(item.priority for item in items),
            "counts": format_array(item.job_count for item in items),
            "caps": format_array(item.limit.max_running if item.limit.is_capped else 0 for item in items),
            "read_full_times": format_array(item.limiter_state.full_at for item in items),
            "refill_times": format_array(item.limit.get_refill_time(item.limiter_state, now) for item in items),
            "intervals": format_array(item.limit.token_interval for item in items),
            "earliest": format_array(item.only_job[0] if item.only_job else 0 for item in items),
            "latest": format_array(item.only_job[0] if item.only_job else MAX_TIME for item in items),
            "job_ids": format_array(item.only_job[1] if item.only_job else 0 for item in items),
        }
        sql = self._db.render_statement("claim_allocations", order="DESC" if request.lifo else "ASC")
        cursor = self._db.execute(sql, params)
        cursor.nextset()
        return list(cursor.fetchall())

    def park_groups(self, queue: str, wake_times: Mapping[str, int], priorities_to_hide: Mapping[str, int]) -> int:
        params = {
            "queue": queue,
            "groups": list(wake_times),
            "wake_times": format_array(wake_times.values()),
            "hidden_groups": list(priorities_to_hide),
            "priorities": format_array(priorities_to_hide.values()),
            "limit": BATCH_SIZE,
        }
        cursor = self._db.execute(self._db.render_statement("park_groups"), params)
        cursor.nextset()
        return int(cursor.rowcount)


class PostgreSQLClaims(DatabaseClaims):
    def promote_due_jobs(self, queues: Sequence[str]) -> int:
        params = {"queues": list(queues), "limit": BATCH_SIZE, "recheck_micros": DEBOUNCE_RECHECK_MICROS}
        counts_by_queue = dict(self._db.run_query("promote_due_jobs", params))
        self._notifier.notify_workers(counts_by_queue)
        return sum(counts_by_queue.values()) + self._deferred_work.process_page()
