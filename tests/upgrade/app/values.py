from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

# One value of each type that arguments, results, metadata and stream items can have.
VALUES = [
    None,
    True,
    2**70,
    0.1,
    "é\x00😀'\"\\",
    [[], {}],
    {"nested": {"$": 1}},
    UUID(int=7),
    Decimal("24.50"),
    datetime(2030, 1, 2, 3, 4, 5, 6, UTC),
    date(2030, 1, 2),
    time(3, 4, 5),
    timedelta(days=1, microseconds=1),
    b"\x00\xff",
]
