"""The clock that tests inject into the stores. It can be advanced, and it follows freezegun and time-machine."""

from django_eddyq.stores.clock import Clock, FixedTime
from django_eddyq.testing.cleanup import add_test_cleanup
from django_eddyq.testing.faked_time import is_time_faked


class AdjustableClock(Clock):
    """The real or faked time, plus `offset` microseconds."""

    offset = 0

    def get_time(self) -> int:
        return super().get_time() + self.offset

    def get_server_offset(self) -> int:
        # freezegun and time-machine fake only this process's clock, so a server is given this process's time.
        return FixedTime(self.get_time()) if is_time_faked() else self.offset


adjustable_clock = AdjustableClock()


def advance_clock(micros: int) -> None:
    """Move every store's time forward by `micros` microseconds, until the test ends."""
    add_test_cleanup(reset_clock)
    adjustable_clock.offset += micros


def reset_clock() -> None:
    """Undo every `drain(advance=...)`."""
    adjustable_clock.offset = 0
