from decimal import Decimal

import factory

from tests.testapp.models import Order, Payment


class OrderFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Order

    customer = factory.Sequence("customer-{}".format)
    total = Decimal("19.90")


class PaymentFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = Payment

    order = factory.SubFactory(OrderFactory)
    amount = factory.SelfAttribute("order.total")
