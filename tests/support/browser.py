"""Chromium, driven by Playwright. Import the ``page`` fixture into a conftest.py, and use ``expect`` from here.

Playwright's sync API keeps an event loop running in its thread, where Django then refuses queries and ``asyncio.run``
fails. So it has a thread of its own, and tests hold proxies that pass each call to that thread.
"""

import atexit
import threading
from concurrent.futures import Future
from functools import cache
from queue import SimpleQueue

import pytest
from playwright import sync_api

from tests.support.daemon import MissingBinary, find_binary

TIMEOUT_MS = 30_000

_calls = SimpleQueue()


@cache
def _get_thread():
    def serve():
        while True:
            future, function = _calls.get()
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    # Not an executor, whose thread would be gone before the browser is closed at exit.
    thread = threading.Thread(target=serve, name="playwright", daemon=True)
    thread.start()
    return thread


def _call_in_thread(function, /, *args, **kwargs):
    __tracebackhide__ = True

    def call():
        return _wrap_value(
            function(*map(_unwrap_value, args), **{name: _unwrap_value(arg) for name, arg in kwargs.items()})
        )

    # Listeners, such as those given to ``page.on``, run on that thread already.
    if threading.current_thread() is _get_thread():
        return call()
    future = Future()
    _calls.put((future, call))
    return future.result()


def _wrap_value(value):
    if isinstance(value, list):
        return [_wrap_value(item) for item in value]
    return ThreadProxy(value) if callable(value) or type(value).__module__.startswith("playwright.") else value


def _unwrap_value(value):
    return value.target if isinstance(value, ThreadProxy) else value


class ThreadProxy:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return _call_in_thread(getattr, self.target, name)

    def __call__(self, *args, **kwargs):
        __tracebackhide__ = True
        return _call_in_thread(self.target, *args, **kwargs)

    def __enter__(self):
        return _call_in_thread(self.target.__enter__)

    def __exit__(self, *exc_info):
        return _call_in_thread(self.target.__exit__, *exc_info)


expect = ThreadProxy(sync_api.expect)


@cache
def get_chromium():
    """This process's one browser, started on first use. Playwright's driver closes it if the process is killed."""
    path = find_binary("chromium")
    playwright = _call_in_thread(lambda: sync_api.sync_playwright().start())
    atexit.register(playwright.stop)
    expect.set_options(timeout=TIMEOUT_MS)
    return playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page():
    """A tab with no cookies, closed after the test. An uncaught JavaScript error in it fails the test.

    For a second user, take ``page.context.browser.new_page()`` and close it.
    """
    try:
        browser = get_chromium()
    except MissingBinary as missing:
        pytest.skip(f"missing binary: {missing.name}")
    errors = []
    with browser.new_context() as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
    assert not errors
