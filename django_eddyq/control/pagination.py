"""Keyset pagination over several sorted sources: a k-way merge, with one signed cursor for all their positions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import merge
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from django.core import signing

from django_eddyq.domain import values
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.inspector import IndexPosition

CURSOR_SALT = "django_eddyq.cursor"

# The last position read, by source name. A missing source is unread, and None means that it is exhausted.
type Positions = dict[str, IndexPosition | None]

# The items with their positions, and the position to continue from, which is None at the end of the source.
type ReadResult[T] = tuple[Sequence[tuple[IndexPosition, T]], IndexPosition | None]


class Page[T](list[T]):
    """A list of results, with the cursor of the next page."""

    cursor: str | None  # None on the last page.
    partial: bool  # True if the scan reached its limit before the page was full. `cursor` continues the scan.

    def __init__(self, items: Iterable[T], cursor: str | None = None, partial: bool = False) -> None:
        super().__init__(items)
        self.cursor = cursor
        self.partial = partial


class SortedSource[T](NamedTuple):
    read: Callable[[IndexPosition, int], ReadResult[T]]  # Takes the position to start after, and a limit.
    get_sort_key: Callable[[T], int]


def encode_cursor(positions: Positions) -> str:
    # Signed, because its values go into queries.
    return signing.Signer(salt=CURSOR_SALT).sign_object(positions, compress=True)


def decode_cursor(cursor: str | None) -> Positions:
    if not cursor:
        return {}
    try:
        return dict(signing.Signer(salt=CURSOR_SALT).unsign_object(str(cursor).strip()))
    except signing.BadSignature:
        raise ValueError("The cursor is not one that an earlier page gave. Leave it out to start again.") from None


def read_full_page[T](read_page: Callable[[int, str | None], Page[T]], limit: int, cursor: str | None) -> Page[T]:
    """Call `read_page(limit, cursor)` until a page is not partial, and return all the items as one page."""
    page = read_page(limit, cursor)
    items = list(page)
    while page.partial:
        page = read_page(limit - len(items), page.cursor)
        items += page
    return Page(items, page.cursor)


def read_merged_page[T](sources: Mapping[str, SortedSource[T]], limit: int, cursor: str | None) -> Page[T]:
    """Return the first `limit` items after `cursor` from all `sources`, in ascending order of their sort keys."""
    positions = decode_cursor(cursor)
    results: dict[str, ReadResult[T]] = {}
    for name, source in sources.items():
        after = positions.get(name, ())
        if after is not None:
            # The extra item shows whether there is another page.
            results[name] = source.read(after, limit + 1)

    sorted_runs = [
        [(sources[name].get_sort_key(item), name, position, item) for position, item in matches]
        for name, (matches, _) in results.items()
    ]
    items = []
    for _, name, position, item in islice(merge(*sorted_runs, key=itemgetter(0)), limit):
        items.append(item)
        positions[name] = position

    # A source whose matches are all on this page continues where its scan ended, which may be past its last match.
    for name, (matches, next_position) in results.items():
        if not matches or matches[-1][0] == positions.get(name):
            positions[name] = next_position

    if all(positions.get(name, ()) is None for name in sources):
        return Page(items)
    return Page(items, encode_cursor(positions), partial=len(items) < limit)


def parse_page_size(limit: int) -> int:
    return values.parse_count(limit, "limit", maximum=BATCH_SIZE)
