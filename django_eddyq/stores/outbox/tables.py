"""The rows that one store has in the outbox's three tables."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db import connections

from django_eddyq.domain.batches import BatchCommit
from django_eddyq.domain.jobs import NewJob
from django_eddyq.domain.serialization import serialize_job
from django_eddyq.models import OutboxCheckpoint, OutboxEntry, RetainedEntry
from django_eddyq.stores.batching import split_into_batches, split_jobs_by_size
from django_eddyq.stores.database.statements import load_sql
from django_eddyq.stores.outbox.entries import serialize_batch_commit

# Both keep a statement within the 999 parameters that old versions of SQLite accept.
PAGE_SIZE = 500  # The maximum number of ids in one statement.
MAX_JOBS_PER_STATEMENT = 200  # The maximum number of entries that are inserted, or read with their payloads, at once.


def read_id_page(entries: Any, last_id: str) -> list[str]:
    """Return the first PAGE_SIZE ids above `last_id` in the queryset `entries`."""
    return list(entries.filter(pk__gt=last_id).order_by("pk").values_list("pk", flat=True)[:PAGE_SIZE])


class OutboxTables:
    """Querysets and inserts for the store `store_name`, on the database `alias`."""

    def __init__(self, store_name: str, alias: str) -> None:
        self.store_name = store_name
        self.alias = alias

    @property
    def entries(self) -> Any:
        """The entries whose push no relay has confirmed yet."""
        return OutboxEntry.objects.using(self.alias).filter(store=self.store_name)

    @property
    def retained_entries(self) -> Any:
        """The pushed entries that a recovery would need."""
        return RetainedEntry.objects.using(self.alias).filter(store=self.store_name)

    @property
    def checkpoints(self) -> Any:
        return OutboxCheckpoint.objects.using(self.alias).filter(store=self.store_name)

    def list_entry_querysets(self) -> list[Any]:
        """Return both entry tables in the order in which entries move, so that a reader misses none that is moving."""
        return [self.entries, self.retained_entries]

    def insert_jobs(self, ids: Sequence[str], jobs: Sequence[NewJob], now: int) -> None:
        # Raw SQL, because this runs during a request, and the ORM would take longer than the database does.
        unused_ids = iter(ids)
        for part in split_jobs_by_size(jobs, MAX_JOBS_PER_STATEMENT):
            parameters: list[str | None] = []
            for job in part:
                parameters += next(unused_ids), self.store_name, job[0].batch or None, serialize_job(job)
            rows = ", ".join([f"(%s, %s, %s, %s, {now:d}, false, false)"] * len(part))
            with connections[self.alias].cursor() as cursor:
                cursor.execute(load_sql("outbox_insert").format(rows=rows), parameters)

    def insert_batch_commit(self, commit: BatchCommit, now: int) -> None:
        self.entries.create(
            id=commit.batch, store=self.store_name, enqueued_at=now, job=serialize_batch_commit(commit), is_seal=True
        )

    def find_entry_ids(self, ids: Sequence[str]) -> list[str]:
        """Return those of `ids` that have an entry in either table, sorted."""
        found_ids: set[str] = set()
        for page in split_into_batches(ids, PAGE_SIZE):
            for entries in self.list_entry_querysets():
                found_ids.update(entries.filter(pk__in=page).values_list("pk", flat=True))
        return sorted(found_ids)

    def iterate_member_ids(self, batch_id: str) -> Iterator[list[str]]:
        """Yield pages of the ids of the batch's members that have an entry in either table."""
        for entries in self.list_entry_querysets():
            last_id = ""
            while page := read_id_page(entries.filter(batch=batch_id), last_id):
                yield page
                last_id = page[-1]
