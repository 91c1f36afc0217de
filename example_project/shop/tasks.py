from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Count, Sum

from django_eddyq import Backoff, Fail, schedule, task
from example_project.shop import gateway, warehouse, webhooks
from example_project.shop.models import Order, Product, Report


@task(queue_name="payments", takes_context=True, max_attempts=5, backoff=Backoff(base=1, cap=60))
def charge(context: Any, order_id: int) -> str:
    # The job committed with the order, so the order is there.
    order = Order.objects.get(pk=order_id)
    try:
        # A job can run more than once. The key keeps the customer from paying twice.
        reference = gateway.charge(
            order.card, order.total, idempotency_key=f"order-{order_id}", attempt=context.attempt
        )
    except gateway.CardDeclined as error:
        settle(order, Order.Status.DECLINED)
        # Any other exception is retried, but asking again will not change the bank's mind.
        raise Fail(str(error)) from error
    settle(order, Order.Status.PAID)
    return reference


def settle(order: Order, status: str) -> None:
    """Record the outcome and queue its webhook. They commit together, even when webhooks are on Redis."""
    tenant, row = order.product.tenant, Order.objects.filter(pk=order.pk)
    with transaction.atomic():
        # A rerun finds the order settled, and queues no second webhook.
        if row.filter(status=Order.Status.PLACED).update(status=status):
            row.update(webhook_job_id=send_webhook.enqueue(tenant, {"order": order.pk, "status": status}).id)


@task(queue_name="webhooks", group=lambda tenant, event: f"tenant:{tenant}", max_attempts=10)
def send_webhook(tenant: str, event: dict[str, Any]) -> str:
    return webhooks.post(tenant, event)


@task
def import_product(row: list[str]) -> None:
    try:
        name, price, stock = row
        Product(name=name, price=price, stock=stock).clean_fields()
    except (ValueError, ValidationError) as error:
        raise Fail(f"Cannot import {row}: {error}") from error
    Product.objects.update_or_create(name=name, defaults={"price": price, "stock": stock})


@task(takes_context=True)
def summarise_import(context: Any, report_id: int) -> str:
    # A callback runs however the members ended.
    batch = context.batch
    text = f"{batch.succeeded} of {batch.total} products imported, {batch.failed} refused."
    Report.objects.filter(pk=report_id).update(text=text)
    return text


@task(takes_context=True)
def take_stock(context: Any) -> Iterator[dict[str, Any]]:
    # A generator's items reach its readers as they are yielded. A cancel stops it at its next yield.
    products = list(Product.objects.order_by("name"))
    for done, product in enumerate(products, start=1):
        counted = warehouse.count(product)
        context.set_progress(done, len(products), f"{done} of {len(products)} products counted")
        yield {"product": product.name, "counted": counted}


@task(takes_context=True, atomic=True)
def report_sales(context: Any) -> str:
    # Up to the tick rather than now, so that a late run covers the same day.
    until = context.scheduled_for
    paid = Order.objects.filter(status=Order.Status.PAID, placed_at__gte=until - timedelta(days=1), placed_at__lt=until)
    sales = paid.aggregate(orders=Count("pk"), takings=Sum("total", default=0))
    text = f"{sales['orders']} paid order(s) for {sales['takings']:.2f}."
    Report.objects.create(title=f"Sales in the day to {until:%Y-%m-%d %H:%M}", text=text)
    return text


# After an outage, each night that was missed still gets its report.
schedule("nightly-sales", report_sales.prepare(), cron="0 3 * * *", catch_up="all")
