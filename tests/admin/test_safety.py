"""HTML escaping, secret masking, and the pages while one store is down."""

import pytest
from django.contrib.admin.utils import quote

from django_eddyq import control, enqueue_batch
from django_eddyq.testing import drain
from tests.admin import sample_data
from tests.admin.client import list_log_entries
from tests.admin.tasks import fail_permanently, sign_in
from tests.support.marks import on_postgres_and_redis, on_sqlite_only
from tests.support.proxy import Proxy
from tests.testapp.tasks import echo, noop

MARKUP = "\"'></textarea><blink onclick=x>{{7}}%s"


@pytest.mark.extended
@on_postgres_and_redis
def test_markup_is_escaped(superuser, configure):
    configure(QUEUES={MARKUP: {}})
    options = {"queue_name": MARKUP, "group": MARKUP, "tags": [MARKUP], "metadata": {MARKUP: MARKUP}}
    failed, done = fail_permanently.using(**options).enqueue(MARKUP), echo.using(**options).enqueue({MARKUP: MARKUP})
    batch = enqueue_batch([fail_permanently.using(**options).prepare(MARKUP)])
    drain()
    sample_data.claim_job(noop.enqueue(), worker=MARKUP)
    ready = echo.using(**options).enqueue(MARKUP)
    pages = [
        superuser.submit(superuser.get("rule/add/"), pattern=MARKUP, concurrency=1),
        superuser.submit(superuser.get("schedule/add/"), name=MARKUP, task=noop.stored_name, every=60, queue=MARKUP),
        superuser.submit(superuser.get("schedule/add/"), name=MARKUP, args=MARKUP, cron=MARKUP),
        *(superuser.post(f"{path}/", name=MARKUP) for path in ("queue/pause", "group/pause", "schedule/run")),
        *(
            superuser.get(f"{path}/")
            for path in ("overview", "job", "job/failures", "rule", "worker", f"batch/{batch.id}")
        ),
        *(superuser.get(f"job/{job.id}/") for job in (failed, done, ready)),
        superuser.get("overview/", queue=MARKUP),
        superuser.get("job/", id=MARKUP),
        superuser.get("job/all/", action="delete", tag=MARKUP),
        superuser.get("schedule/preview/", cron=MARKUP),
        superuser.post("job/act/", action="delete", id=MARKUP),
        *(superuser.get(entry.get_admin_url()) for entry in list_log_entries() if entry.object_id),
        superuser.get(f"schedule/name={quote(MARKUP)}/edit/".replace("%", "%25")),
        superuser.get("/admin/"),
    ]
    for page in pages:
        request_path = page.response.request["PATH_INFO"]
        assert page.status == 200, request_path
        assert "<blink" in page.text, request_path
        assert not [tag for tag, attributes in page.elements if tag == "blink" or "onclick" in attributes], request_path


@on_postgres_and_redis
def test_secret_arguments_appear_nowhere(superuser):
    call = sign_in.using(metadata={"token": "s3cret-3"}).prepare("ann", "s3cret-1", {"apiKey": "s3cret-2"})
    batch = enqueue_batch([call])
    control.add_schedule("s", call, every=3600)
    (job,) = drain()
    assert "s3cret-1" in job.errors[0].traceback
    for path in ("job/", "job/failures/", f"job/{job.id}/", f"batch/{batch.id}/", "schedule/name=s/"):
        html = superuser.get(path).html
        assert "********" in html, path
        assert "s3cret" not in html, path


@pytest.mark.stores("redis")
def test_a_store_that_is_down_shows_as_down_and_the_others_still_work(store, superuser, configure):
    sample = sample_data.create_sample()
    configure(QUEUES={"mail": {"STORE": "database"}})
    database_job = noop.using(queue_name="mail").enqueue()
    confirmation = superuser.get("job/all/", action="cancel", queue="default")
    with Proxy(store.server.port) as proxy:
        proxy.refuse_connections()
        configure(STORES={"redis": {"URL": f"redis://:s3cret-pw@{proxy.host}:{proxy.port}/0"}})
        pages = {
            path: superuser.get(path) for path in [*sample_data.get_read_only_pages(sample), f"job/{database_job.id}/"]
        }
        pages["cancel"] = superuser.post("job/act/", action="cancel", id=sample.ready.id)
        pages["all"] = superuser.submit(confirmation)
        assert "Cancelled 1 job" in superuser.post("job/act/", action="cancel", id=database_job.id).text
    assert not [path for path, page in pages.items() if "s3cret" in page.html]
    assert pages["job/"].ids == [database_job.id]
    assert "Unhealthy" in pages["overview/"].text
    for path in ("overview/", "job/", "job/failures/", "queue/", "group/", "batch/", "worker/"):
        assert (pages[path].status, pages[path].text.count("“redis” is down")) == (200, 1), path
    for path in ("rule/", "schedule/", f"job/{database_job.id}/"):
        assert pages[path].status == 200, path
    for path in (f"job/{sample.ready.id}/", f"batch/{sample.batch.id}/", "cancel", "all"):
        assert (pages[path].status, "A store is down" in pages[path].text) == (503, True), path


@on_sqlite_only
def test_a_refresh_leaves_messages_for_the_next_page(superuser):
    superuser.client.post("/admin/django_eddyq/queue/pause/", {"name": "default"})
    part = superuser.client.get("/admin/django_eddyq/overview/", headers={"X-Eddyq-Part": "live"}).content.decode()
    assert "Throughput" in part
    assert "<html" not in part
    assert "Paused queue" in superuser.get("overview/").text
