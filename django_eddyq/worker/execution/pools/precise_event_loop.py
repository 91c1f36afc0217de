"""An event loop whose timers fire on time.

epoll waits whole milliseconds, and Python rounds up to them twice. A 10 ms sleep would occupy its slot for 11.5 ms.
"""

import asyncio
import select
import selectors
from typing import Any

MAX_PRECISE_TIMEOUT_SECONDS = 0.1  # For a longer timeout, the rounding is too small to justify a second system call.
FD_SETSIZE = 1024  # select() takes only descriptors below this.


class _PreciseSelector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> list[Any]:
        if not timeout or timeout > MAX_PRECISE_TIMEOUT_SECONDS or self.fileno() >= FD_SETSIZE:
            return super().select(timeout)
        # select() counts microseconds, and epoll's own descriptor is readable when any of its members is ready.
        readable, _, _ = select.select([self], [], [], timeout)
        return super().select(0) if readable else []


def create_event_loop() -> asyncio.AbstractEventLoop:
    """Return a loop with precise timers, or the default one if there is no epoll or the project has its own kind."""
    loop = asyncio.new_event_loop()
    if type(loop) is not asyncio.SelectorEventLoop or not hasattr(select, "epoll"):
        return loop
    loop.close()
    return asyncio.SelectorEventLoop(_PreciseSelector())
