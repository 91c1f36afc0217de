"""Sample traffic, so that the admin has something of everything to show."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from decimal import Decimal

from django_eddyq import control, enqueue_many
from example_project.shop.catalogue import start_import
from example_project.shop.checkout import place_order
from example_project.shop.models import Order, Product
from example_project.shop.tasks import report_sales, send_webhook, take_stock
from example_project.shop.webhooks import OFFLINE_TENANT

TENANTS = ["acme", "globex", "umbrella"]
NAMES = [
    f"{material} {thing}"
    for material in ("Clay", "Copper", "Glass", "Oak", "Stone")
    for thing in ("bowl", "cup", "jug", "plate", "tray")
]
CARDS = [Order.Card.GOOD] * 7 + [Order.Card.FLAKY] * 2 + [Order.Card.DECLINED]
SCHEDULE = "sales-so-far"


def restock() -> None:
    for number, name in enumerate(NAMES):
        values = {"tenant": TENANTS[number % len(TENANTS)], "price": Decimal(number) + Decimal("2.50")}
        Product.objects.update_or_create(name=name, defaults={**values, "stock": random.randint(500, 999)})


def order(card: str) -> None:
    if product := Product.objects.filter(name__in=NAMES, stock__gte=100).order_by("?").first():
        place_order(product, random.randint(1, 3), card)


def announce_prices() -> None:
    """More webhooks than one tenant's rate allows, so that a backlog builds up and drains."""
    tenant, tagged = random.choice(TENANTS), send_webhook.using(tags=["prices"])
    enqueue_many(tagged.prepare(tenant, {"price_changed": name}) for name in NAMES * 4)


def import_catalogue() -> None:
    """A batch, one of whose members fails."""
    lines = [f"Spoon no. {number},{random.randint(1, 9)}.00,50" for number in range(1, 9)]
    start_import("spoons.csv", [*lines, "Ladle,free,3"])


def call_offline_tenant() -> None:
    send_webhook.using(max_attempts=4, backoff=10).enqueue(OFFLINE_TENANT, {"ping": True})


def remind_later() -> None:
    send_webhook.using(run_after=timedelta(minutes=10)).enqueue(random.choice(TENANTS), {"reminder": "Pay the rent"})


# Each happens at once, and then every so many seconds.
PERIODIC_ACTIONS: dict[Callable[[], object], int] = {
    restock: 300,
    announce_prices: 25,
    import_catalogue: 45,
    call_offline_tenant: 20,
    remind_later: 60,
    take_stock.enqueue: 12,
}


def make_traffic(second: int) -> None:
    for action, period in PERIODIC_ACTIONS.items():
        if second % period == 0:
            action()
    for card in random.choices(CARDS, k=random.randint(1, 4)) if second else CARDS:
        order(card)


@contextmanager
def frequent_report() -> Iterator[None]:
    control.add_schedule(SCHEDULE, report_sales.prepare(), every=30)
    try:
        yield
    finally:
        control.remove_schedule(SCHEDULE)
