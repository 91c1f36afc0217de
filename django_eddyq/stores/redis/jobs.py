"""Creates, reads, cancels, retries and deletes jobs in Redis. The Lua is in enqueue.lua and jobs.lua."""

from collections.abc import Collection, Sequence
from typing import Any

from django_eddyq.domain.ids import generate_ids, is_client_id
from django_eddyq.domain.jobs import EnqueueResult, JobFilter, JobRecord, NewJob, State, build_job_record
from django_eddyq.domain.streams import JobStatus
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches, split_jobs_by_size
from django_eddyq.stores.interfaces import ExternalJobOperations
from django_eddyq.stores.redis.enqueue_arguments import build_enqueue_arguments
from django_eddyq.stores.redis.errors import StoreFull
from django_eddyq.stores.redis.job_format_v1 import decode_job
from django_eddyq.stores.redis.library import OperationCaller
from django_eddyq.stores.redis.maintenance import RedisMaintenance
from django_eddyq.stores.redis.replies import decode_strings

READ_BATCH_SIZE = 200
TRANSITION_BATCH_SIZE = BATCH_SIZE // 4  # For operations that decode and rewrite each job's state.


class RedisJobs(ExternalJobOperations):
    def __init__(self, call: OperationCaller, maintenance: RedisMaintenance) -> None:
        self._call = call
        self._maintenance = maintenance

    def enqueue(self, jobs: Sequence[NewJob]) -> EnqueueResult:
        ids = generate_ids(len(jobs))
        now, owner_ids = self._insert_jobs("direct", ids, jobs, False)
        if not owner_ids:
            return EnqueueResult(ids, now)
        owners = {record.id: record for record in self.get(list(owner_ids.values()))}
        duplicates = {}
        for index, job_id in enumerate(ids):
            if owner_id := owner_ids.get(job_id):
                # If the owner has been deleted since, the duplicate's own data is the best description of it.
                duplicates[index] = owners.get(owner_id) or build_job_record(owner_id, jobs[index], now)
        return EnqueueResult([owner_ids.get(job_id, job_id) for job_id in ids], now, duplicates)

    def push(
        self, ids: Sequence[str], jobs: Sequence[NewJob], *, recorded: bool, cancelled: bool = False, late: bool = False
    ) -> None:
        if late:
            source = "late"
        elif recorded or any(attributes.key for attributes, _ in jobs):
            # Also without an outbox row, since only this source makes a duplicate's id an alias of the key's owner.
            source = "outbox"
        else:
            source = "direct"
        self._insert_jobs(source, ids, jobs, cancelled)

    def _insert_jobs(
        self, source: str, ids: Sequence[str], jobs: Sequence[NewJob], cancelled: bool
    ) -> tuple[int, dict[str, str]]:
        """Return the store's time, and the id of the unique key's owner by the id of each duplicate."""
        now, unsent_ids = 0, iter(ids)
        owner_ids: dict[str, str] = {}
        for part in split_jobs_by_size(jobs, BATCH_SIZE):
            args = build_enqueue_arguments(unsent_ids, part, cancelled)
            try:
                reply = self._call("enqueue", source, *args)
            except StoreFull:
                reply = self._enqueue_after_pruning(source, args)
            time, *id_pairs = reply.decode().split()
            now = now or int(time)
            if id_pairs:
                owner_ids.update(zip(id_pairs[::2], id_pairs[1::2], strict=True))
        return now, owner_ids

    def _enqueue_after_pruning(self, source: str, args: Sequence[object]) -> Any:
        """Delete succeeded jobs under the default retention until the server accepts the call, or none is left."""
        while True:
            deleted_count = self._maintenance.evict_succeeded_jobs()
            try:
                return self._call("enqueue", source, *args)
            except StoreFull:
                if not deleted_count:
                    raise

    def get(self, ids: Sequence[str]) -> list[JobRecord]:
        return [
            decode_job(*stored_job)
            for part in split_into_batches(_select_valid_ids(ids), READ_BATCH_SIZE)
            for stored_job in self._call("get", *part)
        ]

    def get_statuses(self, ids: Sequence[str]) -> dict[str, JobStatus]:
        return {
            requested_id.decode(): JobStatus(job_id.decode(), state.decode(), int(token) if token else None)
            for part in split_into_batches(_select_valid_ids(ids), READ_BATCH_SIZE)
            for requested_id, job_id, state, token in self._call("get_statuses", *part)
        }

    def find(self, where: JobFilter, limit: int, before: str | None = None) -> list[JobRecord]:
        matches: list[JobRecord] = []
        while len(matches) < limit:
            ids = decode_strings(self._call("list_job_ids", before or "", READ_BATCH_SIZE, where.batch or ""))
            if not ids:
                break
            matches += filter(where.matches_job, self.get(ids))
            before = ids[-1]
        return matches[:limit]

    def count_backlog(self, queue: str, limit: int) -> int:
        return int(self._call("count_backlog", queue))

    def get_unique_key_owners(self, keys: Sequence[str]) -> dict[str, JobRecord]:
        owner_ids = []
        for part in split_into_batches(keys):
            owner_ids += decode_strings(filter(None, self._call("get_unique_key_owners", *part)))
        return {record.key or "": record for record in self.get(owner_ids)}

    def cancel(self, ids: Sequence[str]) -> int:
        return change_jobs(self._call, "cancel", ids)

    def retry(self, ids: Sequence[str]) -> int:
        return change_jobs(self._call, "retry", ids)

    def delete(self, ids: Sequence[str], states: Collection[str] = tuple(State)) -> int:
        return change_jobs(self._call, "delete", ids, " ".join(states))


def change_jobs(call: OperationCaller, operation: str, ids: Sequence[str], *leading_args: str) -> int:
    """Call `operation` with `leading_args` and each batch of `ids`. Return how many jobs it has changed."""
    parts = split_into_batches(_select_valid_ids(ids), TRANSITION_BATCH_SIZE)
    return sum(call(operation, *leading_args, *part, resend=False) for part in parts)


def _select_valid_ids(ids: Sequence[str]) -> list[str]:
    """Return the distinct `ids` that have the format of this store's ids."""
    return list(filter(is_client_id, dict.fromkeys(ids)))
