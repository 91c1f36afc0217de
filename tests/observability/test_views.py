"""The metrics and health views, and the collector."""

import threading

import pytest
from django.db import connection, connections
from prometheus_client import CollectorRegistry
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse_text

from django_eddyq import control, enqueue_many
from django_eddyq.observability.prometheus import QueueCollector
from tests.support.waiting import wait_until
from tests.testapp.tasks import fail, noop

pytestmark = pytest.mark.stores("sqlite")

TOKEN = "0123456789abcdef"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(autouse=True)
def configure_site(settings, configure):
    settings.ROOT_URLCONF = "tests.observability.urls"
    settings.MIDDLEWARE = []
    configure(MONITORING_TOKEN=f"{TOKEN}\n")


def scrape(client, parse=parse_text, **headers):
    """Return each sample's value, keyed by its name and its label values in the order of the label names."""
    response = client.get("/metrics", headers={**BEARER, **headers})
    assert response.status_code == 200
    samples = [sample for family in parse(response.content.decode()) for sample in family.samples]
    return {(sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value for sample in samples}


@pytest.mark.extended
def test_metrics_follow_the_work_and_outlast_pruning(store, workers, client, configure):
    special_queue = 'a "b" \\n {é}'
    configure(QUEUES=[special_queue], RETENTION=0)
    assert scrape(client)["eddyq_attempts_total", "succeeded", "default"] == 0
    enqueue_many([noop.using(group="tenant:7").prepare(), noop.prepare(), fail.prepare()])
    noop.using(queue_name=special_queue).enqueue()
    control.pause(queue=special_queue)
    workers.start()
    wait_until(lambda: scrape(client)["eddyq_wait_seconds_count", "default"] == 5, interval=0.2)
    control.prune()

    samples = scrape(client)
    attempts = [samples["eddyq_attempts_total", outcome, "default"] for outcome in ("succeeded", "retried", "failed")]
    assert attempts == [2, 2, 1]
    assert samples["eddyq_wait_seconds_sum", "default"] > 0
    assert (samples["eddyq_jobs", "default", "succeeded"], samples["eddyq_jobs", special_queue, "ready"]) == (0, 1)
    assert (
        samples["eddyq_oldest_ready_age_seconds", special_queue]
        > samples["eddyq_oldest_ready_age_seconds", "default"]
        == 0
    )
    assert (samples["eddyq_queue_paused", special_queue], samples["eddyq_queue_paused", "default"]) == (1, 0)
    assert samples["eddyq_queue_workers", "default"] == samples["eddyq_store_up", "database"] == 1
    assert (samples["eddyq_health", "healthy"], samples["eddyq_health", "unhealthy"]) == (1, 0)
    assert "tenant" not in str(samples)
    assert (
        scrape(client, parse_openmetrics, Accept="application/openmetrics-text; version=1.0.0").keys() == samples.keys()
    )
    assert client.get("/health", headers=BEARER).json() == {"status": "healthy", "reasons": []}


def test_a_count_that_stopped_at_its_bound_is_marked_as_truncated(store, client, configure):
    configure(QUEUES=list("abcde"))
    enqueue_many([noop.prepare()] * 10_005)
    samples = scrape(client)
    assert 10_000 <= samples["eddyq_jobs", "default", "ready"] < 10_005
    assert (samples["eddyq_jobs_truncated", "default", "ready"], samples["eddyq_jobs_truncated", "a", "ready"]) == (
        1,
        0,
    )


def test_only_unhealthy_fails_the_health_view(store, client):
    idle = client.get("/health", headers=BEARER)
    assert (idle.status_code, idle.json()["status"]) == (200, "degraded")
    assert "no-store" in idle["Cache-Control"]

    noop.enqueue()
    unserved = client.get("/health", headers=BEARER)
    (reason,) = unserved.json()["reasons"]
    assert (unserved.status_code, reason["code"], reason["subject"]) == (503, "no_workers", "default")
    public = client.get("/public")
    assert (public.status_code, public.json()) == (503, {"status": "unhealthy"})


@pytest.fixture
def two_stores(store, configure, redis_server):
    url = redis_server.get_url()
    configure(STORES={"hot": {"URL": url}}, QUEUES={"hooks": {"STORE": "hot"}})
    enqueue_many([noop.prepare(), noop.using(queue_name="hooks").prepare()])


def test_a_redis_that_is_down_is_a_gauge(two_stores, client, configure, redis_server):
    assert scrape(client)["eddyq_store_up", "hot"] == 1
    configure(STORES={"hot": {"URL": f"redis://ann:hunter2@127.0.0.1:{redis_server.port}/0"}})

    samples = scrape(client)
    assert (samples["eddyq_store_up", "hot"], samples["eddyq_store_up", "database"]) == (0, 1)
    assert samples["eddyq_jobs", "default", "ready"] == samples["eddyq_health_problems", "store_down"] == 1
    assert [key for key in samples if "hooks" in key] == [("eddyq_queue_paused", "hooks")]
    assert not [key for key in samples if key[0] == "eddyq_attempts_total"]
    response = client.get("/health", headers=BEARER)
    assert response.status_code == 503 and b"hunter2" not in response.content


def test_a_database_that_is_down_is_a_gauge_even_with_atomic_requests(two_stores, store, client, tmp_path):
    store.configure_database(NAME=str(tmp_path / "gone" / "db.sqlite3"), ATOMIC_REQUESTS=True)

    samples = scrape(client)
    assert (samples["eddyq_store_up", "hot"], samples["eddyq_store_up", "database"]) == (1, 0)
    assert samples["eddyq_jobs", "hooks", "ready"] == 1
    assert not [key for key in samples if "default" in key or key[0] == "eddyq_queue_paused"]
    assert client.get("/health", headers=BEARER).json()["reasons"][0]["code"] == "store_down"


@pytest.mark.parametrize("path", ["/metrics", "/health"])
def test_the_views_return_401_without_the_token(store, client, configure, path):
    def get_status_code(authorization):
        return client.get(path, headers={"Authorization": authorization}).status_code

    assert get_status_code(f"bearer  {TOKEN} ") == 200
    assert {get_status_code(header) for header in ("", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é")} == {
        401
    }
    assert client.get(path)["WWW-Authenticate"].startswith("Bearer")
    assert client.post(path, headers=BEARER).status_code == 405
    configure(MONITORING_TOKEN="")
    assert {get_status_code(header) for header in ("Bearer", "Bearer ", "Bearer None", f"Bearer {TOKEN}")} == {401}


def test_the_collector_makes_no_query_until_scraped_and_leaves_no_connection(store):
    registry = CollectorRegistry(auto_describe=True)
    queries = []
    with connection.execute_wrapper(lambda *query: queries.append(query)):
        registry.register(QueueCollector())
    assert queries == []

    noop.enqueue()
    results = []

    def run_exporter():
        results.append(registry.get_sample_value("eddyq_jobs", {"queue": "default", "state": "ready"}))
        results.append(connections["default"].connection)

    thread = threading.Thread(target=run_exporter)
    thread.start()
    thread.join()
    assert results == [1, None]


WITHOUT_EXTRAS_SCRIPT = """
import sys
sys.modules["prometheus_client"] = sys.modules["opentelemetry"] = None
import django
django.setup()
import django_eddyq.http, django_eddyq.management.commands.runworkers
from django_eddyq import *
for module in ("prometheus", "tracing"):
    try:
        __import__(f"django_eddyq.observability.{module}")
    except ImportError as error:
        print(error)
"""


def test_neither_extra_is_needed_until_it_is_used(store, workers):
    process = workers.start_python("-c", WITHOUT_EXTRAS_SCRIPT)
    assert process.wait() == 0
    assert '"prometheus" extra' in process.output and '"opentelemetry" extra' in process.output


STAFF_SCRIPT = """
import django
django.setup()
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.test import Client

call_command("migrate", verbosity=0)
client = Client()
print("anonymous", client.get("/metrics").status_code, client.get("/health").status_code)
print("token", client.get("/metrics", headers={"Authorization": "Bearer 0123456789abcdef"}).status_code)
for name, staff, permitted in [("staff", True, False), ("permitted", False, True), ("both", True, True)]:
    user = User.objects.create(username=name, is_staff=staff)
    user.user_permissions.set(Permission.objects.filter(codename="view_job") if permitted else [])
    client.force_login(user)
    print(name, client.get("/metrics").status_code, client.get("/health").status_code)
"""


def test_staff_need_the_permission_and_the_token_passes_login_required_middleware(store, workers):
    contrib = "django.contrib"
    settings = {
        "ALLOWED_HOSTS": ["testserver"],
        "INSTALLED_APPS": ["django_eddyq", f"{contrib}.auth", f"{contrib}.contenttypes", f"{contrib}.sessions"],
        "MIDDLEWARE": [
            f"{contrib}.sessions.middleware.SessionMiddleware",
            f"{contrib}.auth.middleware.AuthenticationMiddleware",
            f"{contrib}.auth.middleware.LoginRequiredMiddleware",
        ],
    }
    process = workers.start_python("-c", STAFF_SCRIPT, settings=settings)
    assert process.wait() == 0
    status_lines = [line for line in process.output.splitlines() if not line.startswith("Unauthorized")]
    assert status_lines == ["anonymous 401 401", "token 200", "staff 401 401", "permitted 401 401", "both 200 200"]
