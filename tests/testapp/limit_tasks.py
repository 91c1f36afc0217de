import time

from django_eddyq import Snooze, task
from tests.support.ledger import Ledger, record_event, wait_for_gate


@task
def step(key, gate=None, seconds=0):
    record_event("started", key=key)
    if gate:
        wait_for_gate(gate)
    time.sleep(seconds)
    record_event("ended", key=key)


@task(max_attempts=2, backoff=0.05)
def fail_first_attempt(key):
    record_event("started", key=key)
    if Ledger.get_current().count_entries("started", key=key) == 1:
        raise RuntimeError("Not yet.")


@task
def throttled_once(key):
    record_event("started", key=key)
    if Ledger.get_current().count_entries("started", key=key) == 1:
        raise Snooze(after=120, group=True)


def get_peak_concurrency(ledger):
    running, peak = 0, 0
    for entry in ledger.get_entries():
        running += 1 if entry.event == "started" else -1
        peak = max(peak, running)
    return peak
