"""The example project, run as a user would: by manage.py, with DATABASE_URL and REDIS_URL."""

import json

import pytest

# The example has its own settings, which install no MySQL driver.
pytestmark = pytest.mark.stores("sqlite", "postgres")

CHECKOUT = """
import json
from django.test import Client
from django_eddyq import control
from example_project.shop.models import Product

product = Product.objects.create(name="Cup", price=3, stock=5)
client = Client(headers={"host": "localhost"})
orders = [(1, "good"), (9, "good"), (0, "good"), (1, "declined")]
codes = [client.post("/", {"product": product.pk, "quantity": n, "card": card}).status_code for n, card in orders]
print(json.dumps({"codes": codes, "ready": control.stats()["payments"].ready}))
"""

SUMMARY = """
import json
from django_eddyq import control
from example_project.shop.models import Order

stats = control.stats()["payments"]
orders = list(Order.objects.order_by("pk").values_list("status", flat=True))
print(json.dumps({"orders": orders, "succeeded": stats.succeeded, "failed": stats.failed}))
"""

STORES = """
import json
from django_eddyq.stores.registry import list_stores

counts = {store.name: store.stats.count_jobs_by_state() for store in list_stores()}
done = {store: {queue: stats.succeeded for queue, stats in queues.items()} for store, queues in counts.items()}
print(json.dumps({store: queues for store, queues in done.items() if queues}))
"""

TWO_TENANTS = """
import json
from django_eddyq import Workers, enqueue_many
from example_project.shop.tasks import send_webhook

jobs = enqueue_many(send_webhook.prepare(tenant, {}) for tenant in ["busy"] * 20 + ["quiet"])
with Workers():
    for job in jobs:
        job.result(timeout=60)
print(json.dumps([job.started_at.timestamp() for job in jobs]))
"""

IMPORTS = """
import csv
from contextlib import suppress
from example_project.shop.catalogue import start_import

start_import("good.csv", ["Cup,4.50,40", "", "Pot,20,3", "Spoon,free,1", "Fork,1"])
start_import("empty.csv", [])
with suppress(csv.Error):
    start_import("torn.csv", ["Jug,9,9"] * 2500 + ['"Bowl'])
"""

TWO_NIGHTS = """
from django_eddyq.testing import drain
from example_project.shop.models import Order, Product

product = Product.objects.create(name="Cup", price=3)
drain(schedules=True)
for status in ("paid", "paid", "declined"):
    Order.objects.create(product=product, total=3, status=status)
drain(advance=2 * 86_400)
"""

REPORTS = """
import json
from example_project.shop.models import Product, Report

products = sorted(Product.objects.values_list("name", flat=True))
print(json.dumps([products, dict(Report.objects.order_by("title").values_list("title", "text"))]))
"""


@pytest.fixture(params=["database", "redis"])
def redis_url(request):
    return request.getfixturevalue("redis_server").get_url() if request.param == "redis" else None


@pytest.fixture
def manage(store, workers, redis_url):
    store.add_database("default", migrated=False)
    env = {"DJANGO_SETTINGS_MODULE": None, "REDIS_URL": redis_url, "DATABASE_URL": store.get_url()}

    def manage(*arguments):
        process = workers.start_command(*arguments, env=env)
        assert process.wait(120) == 0
        return process.output

    return manage


def evaluate(manage, code):
    return json.loads(manage("shell", "--no-imports", "-c", code).splitlines()[-1])


@pytest.mark.extended
@pytest.mark.stores("sqlite")
@pytest.mark.parametrize("redis_url", [None])
def test_demo_shows_a_rollback_and_a_retry_and_can_run_again(manage):
    assert run_demo(manage, times=2) == {"database": {"default": 8, "payments": 4, "webhooks": 4}}


@pytest.mark.extended
@pytest.mark.stores("postgres")
@pytest.mark.parametrize("redis_url", ["redis"], indirect=True)
def test_demo_queues_its_webhooks_on_redis(manage):
    assert run_demo(manage, times=1) == {"database": {"default": 4, "payments": 2}, "hot": {"webhooks": 2}}


def run_demo(manage, times):
    """Returns how many jobs succeeded, by store and queue."""
    for _ in range(times):
        output = manage("demo")
        assert "rolled back" in output
        assert "succeeded on attempt 1" in output
        assert "succeeded on attempt 2" in output
        assert "Import: 2 of 3 products imported, 1 refused." in output
        assert "paid order(s) for" in output
        assert output.count("Webhook: acme was sent") == 2
    assert evaluate(manage, SUMMARY) == {"orders": ["paid"] * 2 * times, "succeeded": 2 * times, "failed": 0}
    return evaluate(manage, STORES)


@pytest.mark.extended
@pytest.mark.stores("postgres")
def test_a_busy_tenant_is_held_to_its_rate_and_does_not_delay_another(manage):
    manage("migrate")
    *busy, quiet = evaluate(manage, TWO_TENANTS)
    assert max(busy) - min(busy) > 1
    assert quiet < sorted(busy)[10]


@pytest.mark.extended
@pytest.mark.parametrize("redis_url", [None])
def test_checkout_leaves_a_job_only_for_an_order_that_committed(manage):
    manage("migrate")
    assert evaluate(manage, CHECKOUT) == {"codes": [302, 200, 200, 302], "ready": 2}
    manage("runworkers", "--burst", "--processes", "1")
    assert evaluate(manage, SUMMARY) == {"orders": ["paid", "declined"], "succeeded": 1, "failed": 1}


@pytest.mark.extended
@pytest.mark.parametrize("redis_url", [None])
def test_import_sums_up_its_lines_and_an_unreadable_file_leaves_nothing(manage):
    manage("migrate")
    manage("shell", "-c", IMPORTS)
    manage("runworkers", "--burst")
    products, reports = evaluate(manage, REPORTS)
    assert products == ["Cup", "Pot"]
    assert reports == {
        "Import of good.csv": "2 of 4 products imported, 2 refused.",
        "Import of empty.csv": "0 of 0 products imported, 0 refused.",
    }


@pytest.mark.extended
@pytest.mark.parametrize("redis_url", [None])
def test_each_night_gets_a_report_of_its_own_paid_orders(manage):
    manage("migrate")
    _, reports = evaluate(manage, TWO_NIGHTS + REPORTS)
    assert list(reports.values()) == ["2 paid order(s) for 6.00.", "0 paid order(s) for 0.00."]
    assert all(title.endswith("03:00") for title in reports)
