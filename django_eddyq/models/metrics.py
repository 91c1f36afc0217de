"""Attempt counts in time buckets."""

from django.db import models

from django_eddyq.domain.values import MAX_NAME_LENGTH
from django_eddyq.models.fields import KeyField


class Activity(models.Model):
    """The attempt counts of one queue on the database store, for one minute, for 15 minutes or for all time."""

    id = models.BigAutoField(primary_key=True)
    period = models.IntegerField(db_column="period_length")  # In seconds, as is `start`.
    start = models.BigIntegerField(db_column="period_start")
    queue = KeyField(max_length=MAX_NAME_LENGTH)
    succeeded = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    retried = models.BigIntegerField(default=0)
    waited_ms = models.BigIntegerField(default=0)

    class Meta:
        db_table = "eddyq_activity"
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["period", "start", "queue"], name="eddyq_activity_once"),)

    def __str__(self) -> str:
        return f"{self.queue} at {self.start}"
