"""Server-sent events, under real WSGI and ASGI servers."""

from contextlib import ExitStack, closing

import pytest
from django.test import RequestFactory

from django_eddyq import Workers, control
from django_eddyq.http import job_events
from tests.http import site
from tests.support.marks import on_sqlite_only
from tests.support.results import count_server_connections, count_waiters, take_items, wait_for_watchers_to_exit
from tests.support.waiting import wait_until
from tests.tasks.results import tasks
from tests.testapp.tasks import echo


@pytest.fixture(params=[site.serve_wsgi, site.serve_asgi])
def connect_client(request, store, settings):
    settings.ROOT_URLCONF = site.__name__
    settings.ALLOWED_HOSTS = ["127.0.0.1"]
    settings.MIDDLEWARE = ["django.middleware.gzip.GZipMiddleware"]  # It would buffer the events if it compressed them.
    with request.param() as port, ExitStack() as sources:
        yield lambda job, last_id=None, view="events": sources.enter_context(
            closing(site.EventSourceClient(port, f"/{view}/{job.id}", last_id))
        )


def test_items_progress_and_the_outcome_arrive_live_and_a_browser_resumes(connect_client, local_workers, ledger):
    job = tasks.reporting_stream.enqueue()
    first = connect_client(job)
    assert first.response.getheader("Content-Type") == "text/event-stream"
    assert take_items(first.read_events(), 2) == [
        ("progress", {"done": 0, "total": 2, "message": "Starting"}),
        ("item", "a"),
    ]
    assert take_items(first.read_frames(), 2) == [("", "keep-alive")] * 2
    first.close()

    second = connect_client(job, first.last_id, view="aevents")
    ledger.open_gate()
    events = list(second.read_events())
    assert [event for event in events if event[0] != "progress"] == [
        ("item", "b"),
        ("end", {"state": "succeeded", "result": 2}),
    ]
    assert ("progress", {"done": 2, "total": 2, "message": "<b>Done</b>"}) in events
    assert connect_client(job, second.last_id).response.status == 204


@on_sqlite_only
def test_a_rerun_sends_restart_to_connected_and_resuming_clients(connect_client, local_workers, ledger):
    job = tasks.fails_once.using(max_attempts=2).enqueue()
    live = connect_client(job)
    assert [data for _, data in take_items(live.read_events(), 3)] == [[1, 0], [1, 1], [1, 2]]
    last_event_id = live.last_id
    ledger.open_gate()
    rerun = [("restart", None), ("item", [2, 0]), ("item", [2, 1]), ("item", [2, 2])]
    assert (
        list(live.read_events("item", "restart"))
        == list(connect_client(job, last_event_id).read_events("item", "restart"))
        == rerun
    )


@on_sqlite_only
def test_the_end_event_has_the_state_and_no_error(connect_client):
    failed, cancelled, deleted = tasks.numbers.enqueue(1, fail=True), echo.enqueue(1), echo.enqueue(2)
    plain = echo.enqueue({"a": 1})
    sources = [connect_client(job) for job in (failed, cancelled, deleted, plain)]
    cancelled.cancel()
    control.delete(deleted.id)
    with Workers(threads=1):
        assert [list(source.read_events()) for source in sources] == [
            [("item", 0), ("end", {"state": "failed"})],
            [("end", {"state": "cancelled"})],
            [("end", {"state": "gone"})],
            [("end", {"state": "succeeded", "result": {"a": 1}})],
        ]
    assert "secret" not in sources[0].text


@on_sqlite_only
def test_any_value_is_one_line_of_json_and_an_invalid_last_event_id_starts_at_offset_0(connect_client, local_workers):
    job = tasks.odd_values.enqueue()
    expected = [tasks.ODD_VALUES[0], None, "1.10", "/w==", "2027-01-02T03:04:05.678901+00:00", "03:04:00+00:00"]
    for last_id in (None, "nonsense", "1-" + "9" * 40):
        assert [data for _, data in connect_client(job, last_id).read_events("item")] == expected


@pytest.mark.stores("postgres")
def test_clients_hold_no_database_connection_and_their_waiters_end_on_disconnect(store, connect_client):
    store.configure_database(CONN_MAX_AGE=None)
    job = tasks.numbers.enqueue(1)
    wait_for_watchers_to_exit()
    before = count_server_connections(store)
    sources = [connect_client(job) for _ in range(10)]
    for source in sources:
        assert take_items(source.read_frames(), 2) == [("", "keep-alive")] * 2
    wait_until(lambda: count_server_connections(store) == before + 1)
    for source in sources:
        source.close()
    wait_for_watchers_to_exit()
    assert count_waiters(job) == 0


@on_sqlite_only
def test_invalid_arguments_are_refused(store):
    request, job = RequestFactory().get("/"), echo.enqueue(1)
    with pytest.raises(TypeError, match="get_job"):
        job_events(request, job.id)
    with pytest.raises(ValueError, match="keep_alive must be"):
        job_events(request, job, keep_alive=0)
