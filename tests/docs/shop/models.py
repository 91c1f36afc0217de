"""The app that the manual's examples assume. It is copied into each page's project."""

from django.db import models


class Order(models.Model):
    total = models.DecimalField(max_digits=10, decimal_places=2)
    paid = models.BooleanField(default=False)
