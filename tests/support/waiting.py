"""Waiting on a condition instead of on the clock."""

import time


def wait_until(condition, timeout=30.0, *, message=None, interval=None):
    """Return the first truthy value of ``condition()``, or fail after ``timeout`` seconds."""
    __tracebackhide__ = True
    started_at = time.monotonic()
    while not (value := condition()):
        if (elapsed := time.monotonic() - started_at) >= timeout:
            raise AssertionError(
                f"Timed out after {timeout:g} s waiting for {message or _describe_condition(condition)}."
            )
        # Many conditions are queries, and a long wait should leave the CPU to what it waits for.
        time.sleep(interval or min(max(elapsed / 10, 0.01), 0.1))
    return value


def _describe_condition(condition):
    code = getattr(condition, "__code__", None)
    return f"the condition at {code.co_filename}:{code.co_firstlineno}" if code else repr(condition)
