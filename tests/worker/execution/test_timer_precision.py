"""The worker's event loop has sub-millisecond timers, and otherwise behaves like the default loop."""

import asyncio
import os
import resource
import select
import socket
import time
from contextlib import ExitStack, closing

import pytest

from django_eddyq.worker.execution.pools.precise_event_loop import FD_SETSIZE, create_event_loop


async def sleep_then_receive():
    loop, started_at = asyncio.get_running_loop(), time.monotonic()
    await asyncio.sleep(0.002)
    slept_seconds = time.monotonic() - started_at
    receiver, sender = socket.socketpair()
    with receiver, sender:
        receiver.setblocking(False)
        loop.call_later(0.002, sender.send, b"data")
        loop.call_later(0.05, int)  # So that the socket is read during a short timeout.
        return slept_seconds >= 0.002, await loop.sock_recv(receiver, 10)


@pytest.mark.parametrize("open_file_count", [0, FD_SETSIZE])
def test_timers_and_sockets_work_however_many_files_are_open(open_file_count):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, 2 * FD_SETSIZE), hard_limit))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft_limit, hard_limit))
        for _ in range(open_file_count):
            stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        loop = stack.enter_context(closing(create_event_loop()))
        assert loop.run_until_complete(sleep_then_receive()) == (True, b"data")


def test_a_short_wait_is_not_rounded_up_to_a_millisecond(monkeypatch):
    timeouts, real_select = [], select.select
    monkeypatch.setattr(select, "select", lambda *args: timeouts.append(args[3]) or real_select(*args))
    with closing(create_event_loop()) as loop:
        monkeypatch.setattr(loop, "time", lambda: float(len(timeouts)))
        loop.run_until_complete(asyncio.sleep(0.0003))
    assert timeouts == [0.0003]


def test_a_project_keeps_the_loop_that_it_has_installed(monkeypatch):
    class CustomLoop(asyncio.SelectorEventLoop):
        pass

    monkeypatch.setattr(asyncio, "new_event_loop", CustomLoop)
    with closing(create_event_loop()) as loop:
        assert type(loop) is CustomLoop
