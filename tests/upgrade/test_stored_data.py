"""The current code migrates, reads and runs what a released version stored."""

from datetime import timedelta

import pytest

from tests.support.waiting import wait_until
from tests.upgrade.app.values import VALUES
from tests.upgrade.ticks import wait_for_one_job_per_tick

# Each job's label starts with the state that the released version leaves it in. See app/populate.py.
EXPECTED_RESULTS = {
    "ready": [VALUES, {"keyword": VALUES}],
    "ready async": "async",
    "ready atomic": None,
    "ready stream": len(VALUES),
    "ready chunk": 42,
    "ready with keep": "kept",
    "ready in the outbox": VALUES,
    "running stream": 2,
    "waiting callback of a started batch": [3, 2, 1, 0],
    "waiting callback from default to default": [3, 3, 0, 0],
    "waiting callback from on-database to on-redis": [3, 3, 0, 0],
    "waiting callback from on-redis to default": [3, 3, 0, 0],
    "waiting callback in the outbox": [3, 3, 0, 0],
}
EXPECTED_FAILURES = {  # The attempt count and the exception's name.
    "ready with max_attempts": (2, "ConnectionError"),
    "ready with retry_on": (1, "ConnectionError"),
    "ready with timeout": (1, "JobTimeout"),
    "ready in the outbox with max_attempts": (2, "ConnectionError"),
}
EXPECTED_BACKOFFS = {
    "ready with a fixed backoff": 1800,
    "ready with a Backoff": 3600,
    "ready with a backoff function": 7200,
}
EXPECTED_CANCELLATIONS = (
    "ready with expires",
    "running until cancelled",
    "waiting for a job that fails",
    "cancelled in the outbox",
)
BLOCKED_JOBS = (
    "ready in a paused queue",
    "ready in a paused group",
    "ready in a snoozed group",
    "ready in a spent rate",
    "ready behind a retry",
)


def get_stored_state(label):
    return label.split()[0]


def store_everything(released, durable_redis, ledger):
    """Return a dict from each job's label to its id."""
    released.call("populate.store_rules_and_schedules")
    worker = released.start_worker()
    job_ids = released.call("populate.enqueue_crashing_job")
    released.wait_for_state(job_ids["succeeded after a crash"], "succeeded")
    job_ids |= released.call("populate.enqueue_jobs_for_released_worker")
    for label, job_id in job_ids.items():
        released.wait_for_state(job_id, get_stored_state(label))
    assert released.call("snapshot.read_stream", job_ids["running stream"], 2) == ["a", "b"]
    ledger.wait_for_entries("start", 2, label="running")
    wait_until(lambda: released.call("snapshot.read_totals").get("default", {}).get("failed"), message="attempt counts")
    ledger.wait_for_entries("tick", name="interval")
    worker.kill()
    job_ids |= released.call("populate.enqueue_unstarted_jobs", job_ids)
    durable_redis.stop()
    job_ids |= released.call("populate.enqueue_outbox_jobs")
    durable_redis.start()
    return job_ids


@pytest.mark.extended
def test_everything_that_a_release_stored_is_read_and_run(released, current, durable_redis, ledger):
    job_ids = store_everything(released, durable_redis, ledger)
    before = released.call("snapshot.read_everything", list(job_ids.values()))
    stored_states = {label: before["jobs"][job_id]["state"] for label, job_id in job_ids.items()}
    assert stored_states == {label: get_stored_state(label) for label in job_ids}
    assert job_ids["ready in the outbox"] not in released.call("snapshot.list_job_ids")

    current.migrate()

    for name, version in {"current": current, "released": released}.items():
        after = version.call("snapshot.read_everything", list(job_ids.values()))
        for label, job_id in job_ids.items():
            assert after["jobs"][job_id] == before["jobs"][job_id], f"The {name} code misreads {label!r}."
        for section in before:
            assert after[section] == before[section], f"The {name} code misreads the {section}."
        assert version.call("snapshot.read_stream", job_ids["succeeded stream"], 100) == VALUES
        assert version.call("snapshot.read_stream", job_ids["running stream"], 2) == ["a", "b"]
    released.close()

    check_unique_keys(current, job_ids)
    ledger.open_gate("running")
    # A short lease, so that the killed worker's jobs are rescued soon.
    worker = current.start_worker(eddyq={"LEASE": 5})
    check_outcomes(current, job_ids)
    check_rules(current, job_ids, ledger)
    check_schedules(current, ledger)
    check_manual_retries(current, job_ids)
    assert worker.stop() == 0
    assert "Internal error" not in worker.output
    check_retention(current, job_ids)


def check_unique_keys(current, job_ids):
    assert current.call("producer.enqueue", "unique_by_arguments", VALUES) == job_ids["scheduled unique"]
    assert current.call("producer.enqueue", "wait_at_gate", "running", unique="running") == job_ids["running"]
    assert current.call("producer.enqueue", "debounced", 1, "final") == job_ids["scheduled debounced"]
    assert current.call("producer.enqueue", "echo", "second", unique="free") not in job_ids.values()


def check_outcomes(current, job_ids):
    for label, expected in EXPECTED_RESULTS.items():
        assert current.wait_for_state(job_ids[label], "succeeded")["return_value"] == expected, label
    for label, (attempt_count, exception_name) in EXPECTED_FAILURES.items():
        job = current.wait_for_state(job_ids[label], "failed")
        assert job["attempts"] == attempt_count, label
        assert job["history"][-1]["exception_class_path"].endswith(exception_name), label
    for label, seconds in EXPECTED_BACKOFFS.items():
        job = current.wait_for_state(job_ids[label], "scheduled")
        assert (job["run_at"] - job["history"][0]["finished_at"]).total_seconds() == pytest.approx(seconds, abs=100)
    for label in EXPECTED_CANCELLATIONS:
        current.wait_for_state(job_ids[label], "cancelled")
    for label, parents in {
        "waiting for jobs": ["succeeded", "ready"],
        "waiting in the outbox": ["ready in the outbox"],
    }.items():
        assert current.wait_for_state(job_ids[label], "succeeded")["return_value"] == [
            job_ids[parent] for parent in parents
        ]
    current.wait_for_state(job_ids["waiting for a batch"], "succeeded")

    rescued = current.wait_for_state(job_ids["running"], "succeeded")
    assert rescued["return_value"] == current.directory
    assert rescued["history"][-1]["exception_class_path"].endswith("WorkerLost")
    assert current.call("snapshot.read_stream", job_ids["ready stream"], 100) == VALUES
    assert current.call("snapshot.list_payments") == ["after", "before"]
    duplicate_id = current.call("producer.enqueue", "echo", "again", queue_name="on-redis", unique="outbox")
    assert duplicate_id == job_ids["scheduled in the outbox"]


def check_rules(current, job_ids, ledger):
    ledger.wait_for_entries("end", 4, label="capped")
    assert [entry.event for entry in ledger.get_entries(label="capped")] == ["start", "end"] * 4
    assert {label: current.call("snapshot.get_state", job_ids[label]) for label in BLOCKED_JOBS} == dict.fromkeys(
        BLOCKED_JOBS, "ready"
    )
    current.call("control.resume", "first")
    current.call("control.resume", group="paused")
    current.call("control.remove_limit", "throttled")
    assert current.call("control.retry", job_ids["scheduled retry in order"])
    for label in set(BLOCKED_JOBS) - {"ready in a snoozed group"}:
        current.wait_for_state(job_ids[label], "succeeded")


def check_schedules(current, ledger):
    job = current.wait_for_state(current.call("producer.run_schedule", "cron"), "succeeded")
    assert (job["return_value"], job["priority"], list(job["tags"])) == (VALUES, 3, ["scheduled"])

    ledger.wait_for_entries("tick", name="interval", version=current.directory)
    wait_for_one_job_per_tick(ledger, "interval", 1)
    assert not ledger.count_entries("tick", name="paused")


def check_manual_retries(current, job_ids):
    for label, expected in {
        "scheduled": "later",
        "scheduled in the outbox": "later",
        "scheduled retry": 2,
        "scheduled snooze": None,
        "scheduled unique": VALUES,
        "scheduled debounced": "final",
        "cancelled": "cancelled",
    }.items():
        assert current.call("snapshot.get_state", job_ids[label]) == get_stored_state(label), label
        assert current.call("control.retry", job_ids[label]), label
        assert current.wait_for_state(job_ids[label], "succeeded")["return_value"] == expected, label
    assert current.call("control.retry", job_ids["failed"])
    history = current.wait_for_state(job_ids["failed"], "failed")["history"]
    assert [entry["message"] for entry in history] == ["Refused é"] * 2


def check_retention(current, job_ids):
    process = current.start_command("eddyq", "prune", eddyq={"RETENTION": timedelta(milliseconds=1)})
    assert process.wait() == 0, process.format_report()
    for label in ("succeeded", "succeeded stream", "succeeded through the outbox", "failed by timeout", "ready"):
        assert current.call("snapshot.get_state", job_ids[label]) is None, label
    for label in ("succeeded with keep", "ready with keep"):
        assert current.call("snapshot.get_state", job_ids[label]) == "succeeded", label
