"""Splits work into parts of bounded size, so that no single statement or Lua call takes long."""

from collections.abc import Sequence

from django_eddyq.domain.jobs import NewJob

BATCH_SIZE = 1000  # The maximum number of jobs in one claim or one maintenance operation.
MAX_BATCH_BYTES = 4 * 2**20  # A claim or an insert ends with the job whose payload takes it past this size.


def split_into_batches[T](items: Sequence[T], size: int = BATCH_SIZE) -> list[Sequence[T]]:
    """Return consecutive slices of `items`, each with at most `size` items."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def split_jobs_by_size(jobs: Sequence[NewJob], max_count: int = 2 * BATCH_SIZE) -> list[Sequence[NewJob]]:
    """Return consecutive slices of `jobs`, each bounded by `max_count` jobs and by MAX_BATCH_BYTES."""
    if len(jobs) == 1:
        return [jobs]
    sizes = [len(payload) + len(attributes.metadata) for attributes, payload in jobs]
    if len(jobs) <= max_count and sum(sizes) <= MAX_BATCH_BYTES:
        return [jobs]
    parts = []
    start = part_size = 0
    for index, size in enumerate(sizes):
        if part_size > MAX_BATCH_BYTES or index - start == max_count:
            parts.append(jobs[start:index])
            start, part_size = index, 0
        part_size += size
    return [*parts, jobs[start:]]
