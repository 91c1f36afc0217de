from django.db import transaction
from django.db.models import F

from example_project.shop.models import Order, Product
from example_project.shop.tasks import charge


class OutOfStock(Exception):
    pass


@transaction.atomic
def place_order(product: Product, quantity: int, card: str) -> Order:
    """Save the order, its payment job and the new stock level: all three, or none."""
    order = Order.objects.create(product=product, quantity=quantity, total=product.price * quantity, card=card)
    order.payment_job_id = charge.enqueue(order.pk).id
    order.save(update_fields=["payment_job_id"])

    # Last, to hold the lock on a popular product briefly. Raising here takes the job back too.
    if not Product.objects.filter(pk=product.pk, stock__gte=quantity).update(stock=F("stock") - quantity):
        raise OutOfStock(f"Not enough of {product} in stock.")
    return order
