"""The job list, its filters, the job page, and the actions on one, some or all matching jobs."""

from datetime import timedelta
from urllib.parse import quote

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_eddyq import control, enqueue_batch, enqueue_many, get_job
from django_eddyq.stores.registry import get_store_for_queue
from django_eddyq.tasks.secrets import get_masking_cache
from django_eddyq.testing import drain
from tests.admin import sample_data
from tests.admin.client import ADMIN_ROOT, list_log_entries
from tests.admin.tasks import fail_permanently
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.testapp.tasks import echo, fail, flaky, noop


def get_state(job):
    return get_job(job.id).state


@on_sqlite_only
def test_each_filter_narrows_the_list(superuser, configure):
    configure(QUEUES={"mail": {}})
    sample = sample_data.create_sample()
    mail = noop.using(queue_name="mail").enqueue()
    soon = (timezone.now() + timedelta(minutes=2)).strftime("%Y-%m-%dT%H:%M")
    for query, expected in [
        ({"state": " Cancelled"}, [sample.cancelled]),
        ({"queue": "mail "}, [mail]),
        ({"task": fail.stored_name}, [sample.failed]),
        ({"group": "tenant:1"}, [sample.ready]),
        ({"tag": "eu", "until": soon}, [sample.ready]),
        ({"error": "ValueError"}, [sample.failed]),
        ({"batch": sample.batch.id}, list(sample.batch.jobs())),
        ({"since": soon}, []),
    ]:
        assert sorted(superuser.get("job/", **query).ids) == sorted(job.id for job in expected), query


@on_postgres_and_redis
def test_pages_hold_each_job_once(superuser):
    jobs = enqueue_many(echo.prepare(number) for number in range(120))
    page, listed_ids = superuser.get("job/", state="ready"), []
    assert "Matching: 120" in page.text
    while next_links := page.get_values("a", "href", rel="next"):
        listed_ids += page.ids
        page = superuser.get(f"job/{next_links[0]}")
    assert sorted(listed_ids + page.ids) == sorted(job.id for job in jobs)


@on_sqlite_only
def test_a_search_that_reaches_its_scan_limit_offers_to_continue(superuser, monkeypatch):
    rare = noop.using(tags=["rare"]).enqueue()
    enqueue_many(noop.prepare() for _ in range(90))
    monkeypatch.setattr(type(get_store_for_queue("default").inspector), "max_scanned_jobs", 60)
    page = superuser.get("job/", tag="rare")
    assert "No match yet" in page.text
    assert "Search further" in page.text
    assert superuser.get(f"job/{page.get_values('a', 'href', rel='next')[0]}").ids == [rare.id]


@on_sqlite_only
def test_a_bounded_count_is_shown_as_such(superuser, monkeypatch):
    enqueue_many(noop.prepare() for _ in range(70))
    monkeypatch.setattr("django_eddyq.control.inspection.queues.get_bounded_stats", lambda: control.stats(60))
    for page in ("overview/", "job/"):
        assert "Ready 60+" in superuser.get(page).text
    assert "Matching: 60+" in superuser.get("job/").text
    assert "Matching: 70 " in superuser.get("job/", task=noop.stored_name).text


@pytest.mark.extended
@on_postgres_and_redis
def test_the_number_of_queries_does_not_grow_with_the_jobs(superuser):
    def count_queries():
        counts = {}
        get_masking_cache("groups").clear()  # So that the queries which fill it are counted each time.
        for path in sample_data.get_read_only_pages(sample):
            with CaptureQueriesContext(connection) as captured:
                assert superuser.get(path).status == 200
            counts[path] = len(captured)
        return counts

    def add_jobs(count):
        for number in range(count // 10):
            enqueue_batch([fail_permanently.prepare(number)], on_complete=noop.prepare())
            control.add_schedule(f"{count}-{number}", noop.prepare(), every=3600)
        drain()
        enqueue_many(echo.using(group=f"tenant:{number}").prepare(number) for number in range(count))

    sample = sample_data.create_sample()
    control.pause(group="tenant:1")
    add_jobs(60)
    count_queries()  # Fills the caches.
    initial_counts = count_queries()
    add_jobs(200)
    assert count_queries() == initial_counts


@on_sqlite_only
def test_a_job_shows_each_attempt_with_its_worker_and_traceback(superuser):
    job = flaky.using(metadata={"shop": "north"}).enqueue(2, value={"total": 3})
    drain()
    text = superuser.get("job/", id=f" {job.id} ").text
    assert text.index("Attempt 3 Succeeded") < text.index("Attempt 2 Failed") < text.index("Attempt 1 Failed")
    assert text.count(f"on {control.details(job.id).worker}") == text.count("ran for") == 3
    for part in (
        "failures = 2",
        "Result{'total': 3}",
        "'shop': 'north'",
        "ConnectionError: attempt 1 failed",
        "Traceback",
    ):
        assert part in text


@on_sqlite_only
def test_a_job_says_why_it_is_not_running(superuser):
    sample = sample_data.create_sample()
    control.pause(group="tenant:1")
    assert "Why it is not running Group “tenant:1” is paused." in superuser.get(f"job/{sample.ready.id}/").text
    assert f"{ADMIN_ROOT}job/{sample.scheduled.id}/" in superuser.get(f"job/{sample.waiting.id}/").get_values(
        "a", "href"
    )
    assert "Why it" not in superuser.get(f"job/{sample.running.id}/").text


@pytest.mark.extended
@on_sqlite_only
def test_large_arguments_and_results_are_truncated(superuser):
    job = echo.enqueue(list(range(120_000)))
    drain()
    assert all(len(superuser.get(path).html) < 100_000 for path in ("job/", f"job/{job.id}/"))


@on_sqlite_only
def test_retry_on_a_mixed_selection_leaves_a_scheduled_job_for_later(superuser):
    sample = sample_data.create_sample()
    text = superuser.post("job/act/", action="retry", id=[sample.failed.id, sample.scheduled.id, "999999"]).text
    assert "Retried 1 job." in text
    assert "2 jobs were left as they are" in text
    assert (get_state(sample.failed), get_state(sample.scheduled)) == ("ready", "scheduled")
    assert [(entry.object_id, entry.change_message) for entry in list_log_entries()] == [(sample.failed.id, "Retry")]
    assert "Retry (user0)" in superuser.get(list_log_entries()[0].get_admin_url()).text


@on_sqlite_only
def test_retry_all_takes_only_failed_jobs_unless_the_tab_says_otherwise(superuser):
    sample = sample_data.create_sample()
    assert "Retried 2 jobs." in superuser.submit(superuser.get("job/all/", action="retry")).text
    assert (get_state(sample.scheduled), get_state(sample.cancelled)) == ("scheduled", "cancelled")
    assert "Retried 1 job." in superuser.submit(superuser.get("job/all/", action="retry", state="cancelled")).text
    assert "cannot be done" in superuser.get("job/all/", action="retry", state="scheduled").text


@on_sqlite_only
def test_a_live_workers_job_is_not_released(superuser):
    job = sample_data.claim_job(noop.enqueue())
    assert "release" not in superuser.get(f"job/{job.id}/").get_values("button", "value")
    assert "not held by a lost worker" in superuser.post("job/act/", action="release", id=job.id).text
    assert "Released 0 jobs" in superuser.submit(superuser.get("job/all/", action="release")).text
    assert get_state(job) == "running"


@on_postgres_and_redis
def test_all_that_match_are_those_that_matched_at_the_confirmation(superuser):
    enqueue_many(echo.prepare(number) for number in range(3))
    other = noop.enqueue()
    confirmation = superuser.get("job/all/", action="delete", task=echo.stored_name)
    assert "3 jobs match." in confirmation.text
    later = echo.enqueue(4)
    assert "Deleted 3 jobs." in superuser.submit(confirmation).text
    assert {job.id for job in control.summaries()} == {other.id, later.id}


@on_sqlite_only
def test_under_atomic_requests_a_bulk_action_still_commits_and_logs_each_chunk(store, superuser, monkeypatch):
    def fail_after_first_chunk(*args, **kwargs):
        yield next(steer_in_steps(*args, **kwargs))
        raise RuntimeError

    steer_in_steps = control.steer_in_steps
    monkeypatch.setattr(control, "steer_in_steps", fail_after_first_chunk)
    store.configure_database(ATOMIC_REQUESTS=True)
    enqueue_many(noop.prepare() for _ in range(1200))
    with pytest.raises(RuntimeError):
        superuser.submit(superuser.get("job/all/", action="cancel"))
    assert 0 < (done := control.stats()["default"].cancelled) < 1200
    assert list_log_entries()[0].change_message.startswith(f"Cancelled {done} jobs. State: ")


@on_sqlite_only
@pytest.mark.parametrize("query", [{"state": "broken"}, {"since": "yesterday"}, {"tag": "a\0"}, {"queue": "q" * 201}])
def test_a_bad_filter_is_an_error_and_selects_nothing(superuser, query):
    noop.enqueue()
    for page in (superuser.get("job/", **query), superuser.get("job/all/", action="delete", **query)):
        assert page.get_values("p", "class", **{"class": "errornote"})
        assert not page.ids
        assert "operation" not in page.fields


@pytest.mark.extended
@on_postgres_and_redis
def test_no_query_string_or_form_value_crashes_a_page(superuser):
    sample = sample_data.create_sample()
    for value in ("\0", " ", "-1", "9" * 30, "%s{0}\n😀" * 80, "0001-01-01T00:00", "9999-12-31T23:59"):
        for path, names in {
            "overview/": "queue span",
            "job/": "id cursor batch error since until",
            "job/failures/": "queue",
            "job/all/?action=cancel": "batch until",
            "group/": "group",
            "rule/add/": "group",
            "batch/": "cursor",
            "schedule/": "q cursor",
            "schedule/preview/": "cron every timezone",
        }.items():
            for name in names.split():
                base, _, action = path.partition("?action=")
                assert superuser.get(base, **{name: value}, action=action).status in (200, 404), (path, name, value)
        key = quote(value)
        for path in (f"job/{key}/", f"batch/{key}/", f"rule/name={key}/", f"schedule/name={key}/"):
            assert superuser.get(path).status == 404, path
        for path in ("job/act/", "job/steps/", "queue/pause/", "group/resume/", "rule/remove/", "schedule/run/"):
            assert (
                superuser.post(path, action="cancel", id=value, name=value, operation=value, next=value).status == 200
            ), (path, value)
    assert get_state(sample.ready) == "ready"
