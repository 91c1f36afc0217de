"""Tasks that change the state of their thread, event loop or process, and tasks that read that state."""

import asyncio
import os
import signal
import tempfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass

from playwright.sync_api import sync_playwright

from django_eddyq import Snooze, task
from tests.support.ledger import async_wait_for_gate, record_event, wait_for_gate
from tests.testapp.models import Order


@dataclass(frozen=True)
class FrozenError(Exception):
    code: int


class UnprintableError(Exception):
    def __getattribute__(self, name):
        raise RuntimeError("No attribute can be read.")


@contextmanager
def pass_through():
    yield


def raise_unusual_error(kind):
    record_event("start", key=kind)
    match kind:
        case "frozen":
            raise FrozenError(1)
        case "context":
            try:
                raise FrozenError(1)
            except FrozenError:
                raise ValueError("outer")  # noqa: B904
        case "context manager":
            with pass_through():
                raise FrozenError(1)
        case "unprintable":
            raise UnprintableError
        case "syntax":
            raise SyntaxError("bad", ("file", "line", "offset", 5))


@task(max_attempts=1)
def fail_unusually(kind):
    raise_unusual_error(kind)


@task(max_attempts=1)
async def afail_unusually(kind):
    raise_unusual_error(kind)


class BrokenSnooze(Snooze):
    """Breaks the worker's own handling of the error."""

    def __init__(self):
        Exception.__init__(self)


@task(max_attempts=2, backoff=0)
def break_error_handling():
    record_event("start")
    raise BrokenSnooze


@task(max_attempts=1)
async def cancel_all_other_tasks():
    for other in asyncio.all_tasks() - {asyncio.current_task()}:
        other.cancel()
    await asyncio.sleep(0.05)


@task(max_attempts=1)
async def cancel_and_await_all_other_tasks():
    await asyncio.sleep(0.2)
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for other in others:
        other.cancel()
    await asyncio.gather(*others, return_exceptions=True)


@task(max_attempts=1)
async def stop_loop():
    asyncio.get_running_loop().stop()


@task(max_attempts=1)
async def shut_down_loop_resources():
    await asyncio.get_running_loop().shutdown_asyncgens()
    await asyncio.get_running_loop().shutdown_default_executor()


@task(max_attempts=1)
async def resume_generator_after_gate():
    async def generate_numbers():
        yield 1
        yield 2

    numbers = generate_numbers()
    first = await anext(numbers)
    record_event("start")
    await async_wait_for_gate()
    return await asyncio.to_thread(sum, [first, await anext(numbers)])


@task(max_attempts=1)
async def block_loop():
    wait_for_gate()


def enter_deleted_directory():
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)


@task(max_attempts=1)
def change_directory():
    enter_deleted_directory()


@task(max_attempts=1)
async def achange_directory():
    enter_deleted_directory()


@task(max_attempts=1)
def use_directory_across_gate(directory):
    os.chdir(directory)
    record_event("changed")
    wait_for_gate()
    return os.getcwd()


@task(max_attempts=1)
def get_directory():
    return os.getcwd()


@task(max_attempts=1)
def start_playwright():
    sync_playwright().start()


@task(max_attempts=1)
def use_orm_and_asyncio():
    return Order.objects.count(), asyncio.run(asyncio.sleep(0, "ran"))


@task(max_attempts=1)
def set_signal_handlers():
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, lambda number, frame: os._exit(9))
    signal.alarm(100)
    return threading.current_thread() is threading.main_thread()


@task(max_attempts=1)
def get_signal_state():
    return signal.getsignal(signal.SIGTERM) == signal.SIG_DFL, signal.alarm(0)


@task
def print_text(text):
    print(text)


@task
def snooze(seconds, group=False):
    record_event("start")
    raise Snooze(seconds, group=group)
