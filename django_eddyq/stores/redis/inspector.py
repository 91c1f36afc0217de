"""The queries of the admin and the management commands on Redis. The Lua is in inspector.lua."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django_eddyq.domain.batches import BatchRecord
from django_eddyq.domain.jobs import FINISHED_STATES, JobFilter, State
from django_eddyq.domain.metrics import AttemptCounts
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.inspector import GroupJobCounts, IndexPosition, Inspector, JobIndex, ScanResult
from django_eddyq.stores.interfaces import BatchOperations, ClaimOperations
from django_eddyq.stores.redis.job_format_v1 import decode_job
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.replies import decode_hash, decode_strings
from django_eddyq.stores.redis.stats import decode_attempt_counts

# Finished jobs with a `keep` option have an index of their own. These values are part of the cursors of job listings.
FINISHED_SUBINDEX, EXPIRING_SUBINDEX = "ended", "kept"
TRANSFER_COST = 4  # Sending a job to Python costs as much as examining this many in Redis.
MAX_TIME = 2**62


class RedisInspector(Inspector):
    max_scanned_jobs = 40_000
    max_range_size = BATCH_SIZE

    def __init__(self, call: OperationCaller, claims: ClaimOperations, batches: BatchOperations) -> None:
        self._call = call
        self._claims = claims
        self._batches = batches

    def list_indexes(self, state: State, queue: str) -> list[JobIndex]:
        if state in FINISHED_STATES:
            return [JobIndex(state, queue, FINISHED_SUBINDEX), JobIndex(state, queue, EXPIRING_SUBINDEX)]
        return [JobIndex(state, queue)]

    def scan_range(
        self, job_index: JobIndex, where: JobFilter, after: IndexPosition, limit: int, range_size: int
    ) -> tuple[ScanResult, int]:
        query: dict[str, Any] = {
            "state": job_index.state,
            "queue": job_index.queue,
            "has_own_retention": job_index.subindex == EXPIRING_SUBINDEX,
            "batch": where.batch or "",
            "after": after,
            "range_size": range_size,
            "prefilters": _build_prefilters(job_index, where),
        }
        if where.since is not None or where.until is not None:
            query["enqueued_since"] = where.since or 0
            query["enqueued_until"] = MAX_TIME if where.until is None else where.until
        if job_index.state == State.RUNNING:
            query["running_ids"] = self._list_running_ids(job_index.queue, after)[:range_size]
        cost, last_position, *rows = self._call("scan_range", json.dumps(query))
        candidates = [(decode_strings(position), decode_job(*stored_job)) for position, stored_job in rows]
        matches = [(position, job) for position, job in candidates if where.matches_job(job)]
        if len(matches) > limit:
            return ScanResult(matches[:limit], matches[limit - 1][0]), cost
        next_position = decode_strings(last_position) if last_position else None
        return ScanResult(matches, next_position), cost + TRANSFER_COST * (len(candidates) - len(matches))

    def _list_running_ids(self, queue: str, after: IndexPosition) -> list[str]:
        """Return the sorted ids that follow the position `after`. Redis has no ordered index of running jobs."""
        after_id = after[-1] if after else ""
        return sorted(job.id for job in self._claims.list_running_jobs(queues=[queue]) if job.id > after_id)

    def list_batches(self, after: IndexPosition, limit: int) -> list[tuple[IndexPosition, BatchRecord]]:
        batches: list[tuple[IndexPosition, BatchRecord]] = []
        for position in map(decode_strings, self._call("list_batches", json.dumps(after), limit)):
            if record := self._batches.get_batch(position[-1]):
                batches.append((position, record))
        return batches

    def list_active_groups(self, queues: Sequence[str], limit: int) -> list[str]:
        running_fields, ready_groups = self._call("list_active_groups", limit, *queues)
        running_counts = Counter({group: int(count) for group, count in decode_hash(running_fields).items()})
        groups = [group for group, _ in running_counts.most_common(limit)] + decode_strings(ready_groups)
        return list(dict.fromkeys(filter(None, groups)))[:limit]

    def count_jobs_by_group(self, groups: Sequence[str], queues: Sequence[str]) -> dict[str, GroupJobCounts]:
        rows = [row for part in split_into_batches(groups) for row in self._call("count_jobs_by_group", *part)]
        return {group: GroupJobCounts(*row) for group, row in zip(groups, rows, strict=True)}

    def get_limiter_times(self, names: Collection[str]) -> Mapping[str, int]:
        scores = [score for part in split_into_batches(list(names)) for score in self._call("get_limiter_times", *part)]
        return {name: int(float(score)) for name, score in zip(names, scores, strict=True) if score}

    def list_unmet_dependencies(self, job_id: str, limit: int) -> list[str]:
        return decode_strings(self._call("list_unmet_dependencies", job_id, limit))

    def get_attempt_counts(self, period: int, starts: Sequence[int]) -> dict[tuple[int, str], AttemptCounts]:
        buckets = self._call("get_attempt_counts", period, *starts)
        return {
            (start, queue): counts
            for start, bucket in zip(starts, buckets, strict=True)
            for queue, counts in decode_attempt_counts(bucket).items()
        }


def _build_prefilters(job_index: JobIndex, where: JobFilter) -> list[dict[str, object]]:
    """Return substring tests by which Redis skips most of the jobs that do not match `where`, without decoding them.

    A job passes a test if its `field` ("body" or "state", as in job_format_v1.py) contains one of the `substrings`.
    """
    prefilters: list[dict[str, object]] = []

    def add_prefilter(field: str, *substrings: str) -> None:
        prefilters.append({"field": field, "substrings": substrings})

    # A job that is running or has succeeded is still stored as ready.
    stored_states = {State.READY if state in (State.RUNNING, State.SUCCEEDED) else state for state in where.states}
    if len(stored_states) == 1 and not job_index.state:
        add_prefilter("state", f'"{stored_states.pop()}"')
    if where.tag:
        # A tag is a JSON string inside the JSON string of all tags.
        add_prefilter("body", json.dumps(json.dumps(where.tag))[1:-1])
    if where.group:
        add_prefilter("state", _quote_like_cjson(where.group))
    if where.queue and not job_index.queue:
        add_prefilter("state", _quote_like_cjson(where.queue))
    if where.error:
        # The start of the history, so without the closing quote.
        add_prefilter("state", _quote_like_cjson(f"{where.error}\t")[:-1])
    if where.task:
        add_prefilter("body", *(f"{json.dumps(name)}," for name in (where.task, *where.task_aliases)))
    return prefilters


def _quote_like_cjson(text: str) -> str:
    """Return `text` as the JSON string that Lua's cjson writes."""
    return json.dumps(text, ensure_ascii=False).replace("/", "\\/")
