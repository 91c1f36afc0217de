"""Stored limits and pauses, limiter states, and parked groups."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_eddyq.domain.values import MAX_NAME_LENGTH
from django_eddyq.models.fields import KeyField


class Rule(models.Model):
    """A limit or a pause that was set at run time, for all stores. A change is a new row, so that workers notice it."""

    class Kind(models.TextChoices):
        LIMIT = "limit", _("limit")
        PAUSED_GROUP = "paused_group", _("paused group")
        PAUSED_QUEUE = "paused_queue", _("paused queue")

    id = models.BigAutoField(primary_key=True)
    kind = KeyField(max_length=20, choices=Kind.choices)
    name = KeyField(max_length=MAX_NAME_LENGTH)
    concurrency = models.IntegerField(null=True)
    rate = models.FloatField(null=True)
    burst = models.IntegerField(null=True)
    ordered = models.BooleanField(default=False)

    class Meta:
        db_table = "eddyq_rule"
        constraints = (models.UniqueConstraint(fields=["kind", "name"], name="eddyq_rule_once"),)
        verbose_name = _("rule")
        verbose_name_plural = _("rules")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Gate(models.Model):
    """A limiter state: when a group's hold ends, or when a token bucket is full again. It is pruned after `until`."""

    name = KeyField(primary_key=True, max_length=MAX_NAME_LENGTH + 25)
    until = models.BigIntegerField(db_column="full_at")

    class Meta:
        db_table = "eddyq_gate"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)


class Parking(models.Model):
    """A blocked group whose jobs in one queue are hidden from claims. They evaluate it again at `wake_at`."""

    id = models.BigAutoField(primary_key=True)
    group = KeyField(max_length=MAX_NAME_LENGTH, db_column="group_key")
    queue = KeyField(max_length=MAX_NAME_LENGTH)
    wake_at = models.BigIntegerField()

    class Meta:
        db_table = "eddyq_parking"
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["group", "queue"], name="eddyq_parking_once"),)
        indexes = (models.Index(fields=["queue", "wake_at"], name="eddyq_parking_due"),)

    def __str__(self) -> str:
        return f"{self.group} in {self.queue}"
