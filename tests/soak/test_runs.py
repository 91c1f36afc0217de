"""Short soaks, through the command line."""

import re

import pytest

from tests.soak.faults import FAULTS
from tests.support.clock import SteppableClock
from tests.support.processes import Process
from tests.support.skips import start_or_skip

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def soak(tmp_path, postgres_server, shared_redis):
    """Asks for the servers and the clock only to be skipped where they are not installed."""
    processes = []

    def soak(*arguments):
        processes.append(Process(["-m", "tests.soak", *arguments], tmp_path / "soak.log", {"TMPDIR": tmp_path}))
        return processes[-1].wait(360), processes[-1].output

    with start_or_skip(SteppableClock):
        yield soak
    for process in processes:
        process.kill()


@pytest.mark.extended
def test_every_promise_holds_under_one_fault_of_each_kind(soak):
    code, output = soak("--store", "mixed", "--jobs", 3000, "--faults", len(FAULTS), "--seed", 1)

    assert code == 0, output
    assert all(f"{name} 1" in output for name in FAULTS), output
    for label in ("Jobs past their timeout", "Jobs that kill their process"):
        assert re.search(f"{label}: [1-9]", output), output


@pytest.mark.extended
def test_workers_that_ignore_the_limits_fail_the_soak(soak):
    code, output = soak("--jobs", 300, "--kinds", "capped", "throttled", "--faults", 0, "--sabotage", "limits")

    assert code == 1, output
    assert "BROKEN  no cap is exceeded" in output, output
    assert "BROKEN  no rate is exceeded" in output, output


@pytest.mark.extended
def test_a_broken_fence_fails_the_soak(soak):
    # Slow jobs only, so that a frozen host is sure to be in the middle of some.
    frozen_mid_job = ["--jobs", 160, "--kinds", "slow_atomic", "--faults", 2, "--only", "freeze_host", "--seed", 1]

    code, output = soak(*frozen_mid_job, "--sabotage", "fence")

    assert code == 1, output
    assert "BROKEN  atomic effects happen exactly once" in output, output
    assert "BROKEN  no late outcome is accepted" in output, output
