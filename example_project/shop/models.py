from django.conf import settings
from django.db import models
from django.utils import timezone


class Product(models.Model):
    name = models.CharField(max_length=100, unique=True)
    tenant = models.SlugField(default="acme", help_text="The seller, who gets a webhook for each order.")
    price = models.DecimalField(max_digits=8, decimal_places=2)
    stock = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    class Card(models.TextChoices):
        """The test cards that the pretend payment gateway knows."""

        GOOD = "good", "Is accepted"
        FLAKY = "flaky", "Times out once"
        DECLINED = "declined", "Is declined"

    class Status(models.TextChoices):
        PLACED = "placed"
        PAID = "paid"
        DECLINED = "declined"

    product = models.ForeignKey(Product, on_delete=models.PROTECT)
    quantity = models.PositiveSmallIntegerField(default=1)
    total = models.DecimalField(max_digits=14, decimal_places=2)
    card = models.CharField(max_length=10, choices=Card, default=Card.GOOD)
    status = models.CharField(max_length=10, choices=Status, default=Status.PLACED)
    payment_job_id = models.CharField(max_length=64, blank=True)
    webhook_job_id = models.CharField(max_length=64, blank=True)
    placed_at = models.DateTimeField(default=timezone.now, db_index=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"


class Report(models.Model):
    """The summary of an import, or of a day's sales."""

    title = models.CharField(max_length=200)
    text = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.title


class StockTake(models.Model):
    """Ties a job to the user who may watch and stop it. Knowing a job's id is no permission."""

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, on_delete=models.CASCADE)
    job_id = models.CharField(max_length=64)

    def __str__(self) -> str:
        return f"Stock take {self.pk}"
