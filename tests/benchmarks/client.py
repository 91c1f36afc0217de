"""The process that enqueues, in a contender's environment: `client MODULE FUNCTION ARGUMENTS` prints the result.

An action is a generator that yields each call it makes, so the same timing code serves blocking clients and those
whose calls must be awaited.
"""

import json
import os
import sys
import time
from importlib import import_module

from tests.benchmarks import contenders
from tests.benchmarks.job import BULK_SIZE, TEXT


def install(queue):
    if "DJANGO_SETTINGS_MODULE" in os.environ:
        import_module("django.core.management").call_command("migrate", verbosity=0)
    if hasattr(queue, "install"):
        yield queue.install()


def enqueue_singly(queue, kind, start, stop, interval=0):
    """Returns when each call began and ended."""
    spans = []
    began = time.monotonic()
    for index, number in enumerate(range(start, stop)):
        if interval:
            time.sleep(max(0, began + index * interval - time.monotonic()))
        before = time.monotonic()
        yield queue.enqueue(kind, number, TEXT)
        spans.append((before, time.monotonic()))
    return spans


def enqueue_in_bulk(queue, kind, start, stop, size=BULK_SIZE):
    """Returns the seconds taken."""
    began = time.monotonic()
    for first in range(start, stop, size):
        yield queue.enqueue_bulk(kind, range(first, min(first + size, stop)), TEXT)
    return time.monotonic() - began


def time_bulk(queue, count):
    # One call first, so that connecting is not counted.
    yield from enqueue_in_bulk(queue, "def", 0, BULK_SIZE)
    return (yield from enqueue_in_bulk(queue, "def", 0, count))


def _print_result(calls):
    print(json.dumps((yield from calls)))


async def _await_each(queue, calls):
    await queue.connect()
    for call in calls:
        await call


def main(module, function, arguments):
    if "DJANGO_SETTINGS_MODULE" in os.environ:
        import_module("django").setup()
    queue = import_module(contenders.load(os.environ["BENCH_CONTENDER"]).module)
    calls = _print_result(getattr(import_module(module), function)(queue, **json.loads(arguments)))
    if hasattr(queue, "connect"):
        import_module("uvloop").run(_await_each(queue, calls))
    else:
        for _ in calls:
            pass


if __name__ == "__main__":
    main(*sys.argv[1:])
