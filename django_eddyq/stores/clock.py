"""The source of time that is injected into every store. Times are microseconds since 1970."""

import time


class FixedTime(int):
    """A time that a store uses instead of its server's, while a test fakes the time.

    An offset cannot reproduce a frozen clock, because the server's clock advances between calls.
    """

    def __sub__(self, micros: int) -> FixedTime:
        return FixedTime(int(self) - micros)


class Clock:
    """The real time. `django_eddyq.testing` injects a subclass that tests can advance."""

    def get_time(self) -> int:
        """Return this host's time. A store that has a server reads the server's time instead."""
        return time.time_ns() // 1000

    def get_server_offset(self) -> int:
        """Return the microseconds to add to a server's time, or a FixedTime that replaces it."""
        return 0


def build_clock_sql(server_time_sql: str, offset: int) -> str:
    """Return SQL for the store's time, given SQL for the server's time and `Clock.get_server_offset()`."""
    return f"({offset})" if isinstance(offset, FixedTime) else f"({server_time_sql} + {offset})"
