"""The transactional outbox of the Redis stores."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_eddyq.domain.values import MAX_NAME_LENGTH
from django_eddyq.models.fields import HotIndex, KeyField


class OutboxEntry(models.Model):
    """A job for a Redis store, from the transaction that enqueues it until a relay has confirmed its push."""

    id = KeyField(primary_key=True, max_length=40)
    store = KeyField(max_length=MAX_NAME_LENGTH)
    enqueued_at = models.BigIntegerField()
    cancelled = models.BooleanField(default=False)
    batch = KeyField(max_length=40, null=True)
    is_seal = models.BooleanField(default=False)  # If True, `id` is a batch's and `job` is its BatchCommit.
    job = models.TextField()

    class Meta:
        db_table = "eddyq_outbox"
        default_permissions = ()
        indexes = (HotIndex(name="eddyq_outbox_batch", fields=["batch", "id"], where=models.Q(batch__isnull=False)),)
        verbose_name = _("outbox entry")
        verbose_name_plural = _("outbox entries")

    def __str__(self) -> str:
        return str(self.pk)


class RetainedEntry(models.Model):
    """An outbox entry whose job Redis has acknowledged. It is pushed again if Redis loses its data.

    It has a table of its own because the relay of release 1 pushes and deletes every row of `eddyq_outbox`.
    """

    id = KeyField(primary_key=True, max_length=40)
    store = KeyField(max_length=MAX_NAME_LENGTH)
    enqueued_at = models.BigIntegerField()
    batch = KeyField(max_length=40, null=True)
    is_seal = models.BooleanField(default=False)
    job = models.TextField()
    status = models.CharField(max_length=16)  # An EntryStatus, as last read from Redis.
    detail = models.TextField(default="")  # See EntryState.
    updated_at = models.BigIntegerField()

    class Meta:
        db_table = "eddyq_outbox_retained"
        default_permissions = ()
        indexes = (HotIndex(name="eddyq_retained_batch", fields=["batch", "id"], where=models.Q(batch__isnull=False)),)
        verbose_name = _("retained outbox entry")
        verbose_name_plural = _("retained outbox entries")

    def __str__(self) -> str:
        return str(self.pk)


class OutboxCheckpoint(models.Model):
    """The highest value seen of a counter in a Redis store. A lower value in Redis means that it has lost writes."""

    store = KeyField(primary_key=True, max_length=MAX_NAME_LENGTH)
    sequence = models.BigIntegerField(default=0)
    lost_at = models.BigIntegerField(null=True)  # When the latest data loss was detected.
    is_recovering = models.BooleanField(default=False)

    class Meta:
        db_table = "eddyq_outbox_checkpoint"
        default_permissions = ()
        verbose_name = _("outbox checkpoint")
        verbose_name_plural = _("outbox checkpoints")

    def __str__(self) -> str:
        return str(self.pk)
