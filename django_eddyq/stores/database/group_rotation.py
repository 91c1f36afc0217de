"""The round-robin order in which claims serve the groups of one priority."""

from collections.abc import Iterator

from django_eddyq.stores.database.claimer import JobClaimer

MIN_PAGE_SIZE = 16
MAX_PAGE_SIZE = 500


class GroupRotation:
    """Remembers, in this process, the group that was served last for each queue and priority."""

    def __init__(self, claimer: JobClaimer) -> None:
        self._claimer = claimer
        self._cursors: dict[tuple[str, int], str] = {}

    def set_cursor(self, queue: str, priority: int, last_served_group: str) -> None:
        self._cursors[queue, priority] = last_served_group

    def iterate_pages(
        self, queue: str, priority: int, capacity: int, extra_groups: list[str], *, has_exposed_jobs: bool
    ) -> Iterator[list[str]]:
        """Yield pages of groups in name order, starting after the cursor and wrapping around once.

        The groups are those with exposed jobs, merged with `extra_groups`, which need not be in that index.
        """
        cursor = self._cursors.get((queue, priority), "")
        # A large claim is cheaper from fewer groups. Its jobs are short, so no group waits long to be served.
        page_size = min(max(capacity // 2, MIN_PAGE_SIZE), MAX_PAGE_SIZE)
        page: list[str] = []
        # From the cursor to the end, and then from the start to the cursor.
        for after, last in ((cursor, None), ("", cursor)):
            is_first_range = last is None
            pending_extras = sorted(group for group in extra_groups if (group > cursor) == is_first_range)
            should_scan = has_exposed_jobs and last != ""
            while True:
                requested_count = page_size - len(page)
                found = self._claimer.list_next_groups(queue, priority, after, requested_count) if should_scan else []
                found = [group for group in found if last is None or group <= last]
                is_range_exhausted = len(found) < requested_count
                extras = [group for group in pending_extras if is_range_exhausted or group <= found[-1]]
                pending_extras = pending_extras[len(extras) :]
                page += sorted({*found, *extras})
                if len(page) >= page_size:
                    yield page
                    page = []
                    page_size = MAX_PAGE_SIZE
                if is_range_exhausted:
                    break
                after = found[-1]
        if page:
            yield page
