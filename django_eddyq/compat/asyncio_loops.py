"""Private parts of asyncio, and patches of its event loops."""

import asyncio
from collections.abc import Callable
from typing import Any

# Returns None where `asyncio.get_running_loop` would raise. It is not wrapped, because it runs after every job.
find_running_loop: Callable[[], asyncio.AbstractEventLoop | None] = asyncio._get_running_loop


def unset_running_loop() -> None:
    """Make asyncio treat the calling thread as having no running loop. The loop itself is not stopped."""
    asyncio._set_running_loop(None)


def disable_shutdown_methods(loop: asyncio.AbstractEventLoop) -> None:
    """Make `loop.shutdown_default_executor()` and `loop.shutdown_asyncgens()` do nothing."""
    loop.shutdown_default_executor = loop.shutdown_asyncgens = _do_nothing  # type: ignore[method-assign]


async def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass
