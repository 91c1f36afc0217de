"""A missing server skips its tests, with one line to say so. With ``CI=true`` every skip is a failure."""

import os
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.support.daemon import MissingBinary

PREFIX = "Skipped: missing binary: "


@contextmanager
def start_or_skip(server_class, *args, **kwargs):
    try:
        server = server_class(*args, **kwargs)
    except MissingBinary as missing:
        pytest.skip(f"missing binary: {missing.name}")
    with server:
        yield server


def _refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI", "").lower() == "true":
        report.outcome = "failed"
        report.longrepr = f"With CI=true no test may be skipped. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def pytest_terminal_summary(terminalreporter):
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    missing = Counter(reason.removeprefix(PREFIX) for reason in reasons if reason.startswith(PREFIX))
    if missing:
        names = ", ".join(sorted(missing))
        terminalreporter.write_line(
            f"Skipped {missing.total()} test(s). Install these to run them: {names}.", yellow=True
        )
