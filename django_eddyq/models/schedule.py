"""Schedules, and the releases that declare them."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_eddyq.domain.cron import Recurrence
from django_eddyq.domain.values import MAX_NAME_LENGTH
from django_eddyq.models.fields import KeyField


class Schedule(models.Model):
    """A call to enqueue at set times, for a queue on any store. Change it through `control`."""

    id = models.BigAutoField(primary_key=True)
    name = KeyField(max_length=MAX_NAME_LENGTH, unique=True)
    task = KeyField(max_length=MAX_NAME_LENGTH)
    job = models.TextField()
    cron = models.CharField(max_length=MAX_NAME_LENGTH, default="")
    timezone = models.CharField(max_length=100)
    every = models.BigIntegerField(null=True)  # Microseconds, as are the times.
    catch_up = models.CharField(max_length=10)
    overlap = models.BooleanField(default=True)
    paused = models.BooleanField(default=False)
    next_at = models.BigIntegerField(db_index=True)
    last_at = models.BigIntegerField(null=True)
    error = models.TextField(default="")
    release = KeyField(max_length=32, default="")  # The Release that declares it. Empty if it was added at run time.

    class Meta:
        db_table = "eddyq_schedule"
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")

    def __str__(self) -> str:
        return str(self.name)

    @property
    def timing(self) -> Recurrence:
        return Recurrence(self.cron, self.timezone, self.every, self.catch_up)


class Release(models.Model):
    """One version of the declared schedules. During a deploy, the newest release that has live workers applies."""

    id = KeyField(primary_key=True, max_length=32)
    first_seen = models.BigIntegerField()
    last_seen = models.BigIntegerField()

    class Meta:
        db_table = "eddyq_release"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)
