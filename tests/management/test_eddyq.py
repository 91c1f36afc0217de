import io
import json
from datetime import UTC, time
from typing import NamedTuple

import pytest
from django.core.management import CommandError, call_command

from django_eddyq import control, enqueue_many, get_job
from django_eddyq.management import terminal
from django_eddyq.testing import drain
from tests.control.tasks import raise_error, sign_in
from tests.support.daemon import find_free_port
from tests.testapp.tasks import echo, noop

pytestmark = pytest.mark.stores("sqlite")


class CommandResult(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)


def run_eddyq_command(*arguments):
    out, err, code = io.StringIO(), io.StringIO(), 0
    try:
        call_command("eddyq", *arguments, stdout=out, stderr=err)
    except CommandError as error:
        code = error.returncode
        err.write(str(error))
    except SystemExit as exit:
        code = exit.code
    return CommandResult(code, out.getvalue(), err.getvalue())


@pytest.mark.stores("sqlite")
def test_stats_as_a_table_and_as_json(store):
    enqueue_many([noop.prepare(), raise_error.prepare()])
    drain()
    noop.enqueue()
    assert run_eddyq_command("pause", "default").out == "Paused queue default.\n"
    heading, row = run_eddyq_command("stats").out.splitlines()
    assert row[heading.index("READY") :].split()[:4] == ["1", "0", "1", "1"]
    assert row.endswith("paused")
    for arguments in (("stats", "--json"), ("--json", "stats", "--exact")):
        stats = run_eddyq_command(*arguments).data["default"]
        assert (stats["failed"], stats["paused"], stats["at_least"]) == (1, True, [])
    assert run_eddyq_command("resume", "--queue", "default", "--json").data == {"queue": "default", "paused": False}


def test_jobs_pages_and_show_masks_secrets(store):
    jobs = [sign_in.enqueue("ann", "hunter2!", {"api_key": "k-12345", "blob": b"\xff"}) for _ in range(3)]
    drain()
    first = run_eddyq_command("jobs", "--state", "FAILED", "--limit", "2", "--json").data
    rest = run_eddyq_command("jobs", "--state", "failed", f"--cursor={first['cursor']}", "--json").data
    assert (len(first["jobs"]), len(rest["jobs"]), rest["cursor"]) == (2, 1, None)
    outputs = [
        run_eddyq_command(*arguments).out
        for arguments in (["jobs"], ["show", jobs[0].id], ["show", jobs[0].id, "--json"])
    ]
    assert all("PermissionError" in out and "hunter2" not in out and "k-12345" not in out for out in outputs)
    assert "argument password" in outputs[1] and "Traceback" in outputs[1]
    assert json.loads(outputs[2])["history"][0]["attempt"] == 1


def test_no_escape_sequence_reaches_the_terminal(store):
    jobs = [echo.using(metadata={"\x1b[2J": 1}).enqueue("\x1b[2J\ud800"), sign_in.enqueue("\x1b[2J", "x")]
    drain()
    outputs = [
        run_eddyq_command("jobs").out,
        *(run_eddyq_command("show", job.id).out for job in jobs),
        run_eddyq_command("show", "\x1b[2J").err,
    ]
    assert all("x1b[2J" in out and "\x1b" not in out for out in outputs)


def test_an_action_by_id_reports_the_unchanged_jobs(store):
    done = noop.enqueue()
    drain()
    ready = noop.enqueue()
    result = run_eddyq_command("cancel", ready.id, done.id, "999")
    assert (result.code, result.out) == (1, "Cancelled 1 job(s).\n")
    assert "which is succeeded" in result.err and "There is no job '999'" in result.err
    assert run_eddyq_command("retry", ready.id, "--json")[:2] == (0, '{"changed": 1}\n')
    assert "No running worker serves" in run_eddyq_command("show", ready.id).out


def test_an_action_by_filter_shows_progress_and_asks_for_confirmation(store, monkeypatch):
    jobs = enqueue_many(raise_error.prepare() for _ in range(3))
    drain()
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO("no\n Yes \n"))
    stdin.isatty = lambda: True
    assert run_eddyq_command("retry", "--error", "ValueError") == (1, "", "Retry 3 job(s)? [y/N] Nothing was changed.")
    assert get_job(jobs[0].id).state == "failed"
    assert run_eddyq_command("retry", "--all").out == "Retried 3 job(s).\n"
    monkeypatch.setattr(terminal, "monotonic", iter(range(0, 10**6, 10)).__next__)
    result = run_eddyq_command("delete", "--task", raise_error.stored_name, "--yes")
    assert (result.out, result.err.splitlines()[-1]) == ("Deleted 3 job(s).\n", "Deleted 3 so far…")


def test_limits_schedules_and_pruning(store, configure):
    configure(LIMITS={"a:*": {"CONCURRENCY": 1}}, RETENTION=0)
    lines = run_eddyq_command("limit", "b:*", "--rate", "120/m", "--concurrency", "3").out.splitlines()
    assert lines[2].split()[:3] == ["b:*", "3", "2/s"]
    assert [rule["set_at_run_time"] for rule in run_eddyq_command("limit", "--json").data["limits"]] == [False, True]
    assert [run_eddyq_command("limit", pattern, "--remove").code for pattern in ("a:*", "b:*")] == [1, 0]
    control.add_schedule("tick", noop.prepare(), every=90)
    run_eddyq_command("pause", "--schedule", "tick")
    assert run_eddyq_command("schedules").out.splitlines()[1].split()[2:6] == ["every", "90", "s", "paused"]
    job_id = run_eddyq_command("schedules", "--run", "tick", "--json").data["id"]
    assert [job.id for job in drain()] == [job_id]
    assert run_eddyq_command("prune", "--json").data == {"deleted": 1}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("jobs --state faild", 2, "Did you mean 'failed'"),
        ("delete", 2, "Say what to delete"),
        ("cancel --queue=", 2, "queue is empty"),
        ("cancel 1 --queue default", 2, "either ids or filters"),
        ("pause defualt", 2, "Did you mean 'default'"),
        ("limit x", 2, "either --remove or"),
        ("limit x --concurrency 0", 2, "whole number"),
        ("limit x --rate fast", 2, "must be a rate"),
        ("show 12", 1, "There is no job"),
        ("schedules --run none", 1, "There is no schedule"),
    ],
)
def test_invalid_arguments_are_explained(store, arguments, code, message):
    result = run_eddyq_command(*arguments.split())
    assert (result.code, message in result.err) == (code, True), result


def test_a_store_that_is_down_leaves_the_rest_and_exits_with_3(store, configure):
    configure(STORES={"hot": {"URL": f"redis://127.0.0.1:{find_free_port()}"}}, QUEUES={"fast": {"STORE": "hot"}})
    result = run_eddyq_command("stats")
    assert (result.code, result.out.splitlines()[2].endswith("store down"), "'hot' is down" in result.err) == (
        3,
        True,
        True,
    )
    assert [run_eddyq_command("health").code, run_eddyq_command("cancel", "--all").code] == [2, 3]


@pytest.mark.extended
def test_health_and_workers_through_a_real_process(store, workers):
    assert run_eddyq_command("health")[:2] == (1, "degraded\n- No worker is running. Start one with runworkers.\n")
    workers.start("--threads", 3)
    process = workers.start_command("eddyq", "health", "--json", "--settings", "tests.settings")
    assert (process.wait(), json.loads(process.output)) == (0, {"status": "healthy", "reasons": []})
    assert [(worker["threads"], worker["lost"]) for worker in run_eddyq_command("workers", "--json").data] == [
        (3, False)
    ]
    assert "default" in run_eddyq_command("workers").out


def test_a_compact_date_and_a_time_with_a_zone(store):
    job = echo.enqueue(time(9, tzinfo=UTC))
    assert run_eddyq_command("show", job.id, "--json").data["args"] == ["09:00:00+00:00"]
    assert [
        len(run_eddyq_command("jobs", "--since", day, "--json").data["jobs"]) for day in ("20200101", "20990101")
    ] == [1, 0]
