"""Failures reach error trackers with the job's fields, and secrets reach no log."""

import logging
import sys
import traceback
from urllib.parse import quote

import pytest
from django.core import checks

from django_eddyq import JobFailed
from django_eddyq.compat.django_tasks import SIGNAL_MODULES
from django_eddyq.domain.masking import MASK
from django_eddyq.testing import drain
from tests.observability.tasks import (
    alog_in,
    decline,
    exceed_timeout,
    log_in,
    quote_settings,
    return_unstorable,
    revoke,
)
from tests.support.waiting import wait_until

pytestmark = pytest.mark.stores("sqlite")

PASSWORD = "hunter2-correct-horse"
TOKEN = "tok_0123456789"


def get_error_records(caplog):
    """Return the queue's log record of a failure, and Django's."""
    queue_record, django_record = (record for record in caplog.records if record.levelno == logging.ERROR)
    assert (queue_record.name, django_record.name) == ("django_eddyq", SIGNAL_MODULES[0].logger.name)
    return queue_record, django_record


def test_a_failure_carries_its_exception_and_the_jobs_fields(store, caplog):
    job = decline.using(group="tenant:3", tags=["eu"]).enqueue(7, TOKEN)
    drain()

    queue_record, django_record = get_error_records(caplog)
    fields = {name: value for name, value in vars(queue_record).items() if name.startswith("job_")}
    assert fields.pop("job_worker")
    assert fields == {
        "job_id": job.id,
        "job_task": "tests.observability.tasks.decline",
        "job_queue": "default",
        "job_attempt": 1,
        "job_state": "failed",
        "job_group": "tenant:3",
        "job_tags": ["eu"],
    }
    assert queue_record.exc_info[0] is LookupError
    # Sentry drops a second record of the same exception, and sends the variables of every frame.
    assert django_record.exc_info[1] is queue_record.exc_info[1]
    for record in (queue_record, django_record):
        assert [frame.name for frame in traceback.extract_tb(record.exc_info[2])] == ["decline"]


@pytest.mark.parametrize("task, class_name", [(exceed_timeout, "JobTimeout"), (return_unstorable, "InvalidValue")])
def test_a_failure_that_the_task_did_not_raise_has_an_exception_too(store, caplog, task, class_name):
    task.enqueue()
    drain()
    queue_record, django_record = get_error_records(caplog)
    assert (queue_record.exc_info[0].__module__, queue_record.exc_info[0].__name__) == (
        "django_eddyq.domain.errors",
        class_name,
    )
    assert django_record.exc_info[1] is queue_record.exc_info[1]


def test_secret_arguments_are_masked_in_messages_causes_groups_and_notes(store, caplog):
    caplog.set_level(logging.DEBUG)
    job = log_in.enqueue("ann", PASSWORD, options={"headers": {"Authorization": TOKEN}})
    drain()

    queue_record, django_record = get_error_records(caplog)
    assert django_record.exc_info[1] is queue_record.exc_info[1]
    # Not the handler's text alone: error trackers format the exception themselves.
    logged_text = caplog.text + "".join(traceback.format_exception(*queue_record.exc_info))
    assert PASSWORD not in logged_text and TOKEN not in logged_text
    assert f"will be retried in 0.0 s: ValueError: ann cannot log in with {MASK}" in logged_text
    assert f"tests.observability.tasks.Refused: refused '{MASK}'" in logged_text
    assert "in log_in" in logged_text and "direct cause" in logged_text and "Sent {'headers'" in logged_text
    with pytest.raises(JobFailed, match=PASSWORD):
        job.result(0)


@pytest.mark.parametrize("length", [5, 300, 30_000], ids=["short", "cut", "too long for exc_info"])
def test_no_part_of_a_secret_is_left_where_a_message_is_cut(store, caplog, length):
    alog_in.enqueue(TOKEN, "\n".join(f"QZ{line}" for line in range(length)))
    drain()
    assert "refused" in caplog.text
    assert "QZ" not in caplog.text and TOKEN not in caplog.text


def run_failing_job(receiver):
    SIGNAL_MODULES[0].task_finished.connect(receiver)
    try:
        log_in.enqueue("ann", PASSWORD)
        drain()
    finally:
        SIGNAL_MODULES[0].task_finished.disconnect(receiver)


def test_receivers_get_the_real_exception(store):
    received_errors = []

    def receiver(**kwargs):
        received_errors.append(sys.exception())

    run_failing_job(receiver)
    assert [(type(error), str(error)) for error in received_errors] == [
        (ValueError, f"ann cannot log in with {PASSWORD}")
    ]


def test_a_receivers_error_does_not_reveal_the_jobs_secrets(store, caplog):
    def receiver(**kwargs):
        raise RuntimeError("receiver failed")

    run_failing_job(receiver)
    assert "receiver failed" in caplog.text and PASSWORD not in caplog.text


@pytest.mark.parametrize("password", [PASSWORD, "QZ".join(map(str, range(1000, 1040)))], ids=["short", "long"])
@pytest.mark.parametrize(
    "build_setting",
    [
        lambda url: url,
        lambda url: {"STORES": url},
        lambda url: {"STORES": {url: {}}},
        lambda url: {"STORES": {"hot": url.replace("6379", "port")}},
        lambda url: {"DEFAULT_STORE": url},
        lambda url: {"QUEUES": {"default": url}},
        lambda url: {"QUEUES": {"default": {"STORE": {"URL": url}}}},
        lambda url: {"LEASE": url},
    ],
)
def test_checks_do_not_quote_a_misplaced_password(settings, build_setting, password):
    settings.EDDYQ = build_setting(f"redis://:{password}@h:6379/0")
    check_output = str([str(message) for message in checks.run_checks()])
    assert "django_eddyq.E002" in check_output
    assert "hunter2" not in check_output and "QZ" not in check_output


def test_a_worker_never_prints_the_passwords_in_its_settings(store, workers, redis_server):
    redis_password = "wrong/redis@secret"
    url = f"redis://ann:{quote(redis_password, safe='')}@127.0.0.1:{redis_server.port}/0"
    options = {"database": {"PASSWORD": PASSWORD}, "eddyq": {"STORES": {"hot": url}, "QUEUES": {"q": {"STORE": "hot"}}}}
    quote_settings.enqueue()
    worker = workers.start("--verbosity", 3, wait=False, **options)
    worker.wait_for_output("The store 'hot' is unavailable")
    wait_until(lambda: f"RuntimeError: {MASK} " in worker.output)

    assert f"127.0.0.1:{redis_server.port}" in worker.output
    assert PASSWORD not in worker.output and "wrong" not in worker.output


def test_a_chunks_error_shows_no_members_secret(store, workers):
    revoke.enqueue(PASSWORD)
    revoke.enqueue(TOKEN)
    output = workers.run_burst().output
    assert output.count(f"failed for good: Refused: refused ['{MASK}', '{MASK}']") == 2
    assert PASSWORD not in output and TOKEN not in output
