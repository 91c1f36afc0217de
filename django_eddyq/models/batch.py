"""Batches, their pending count changes, and dependencies."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_eddyq.models.fields import HotIndex, KeyField


class Batch(models.Model):
    """A batch on the database store. Its counts change in the same transaction as its members' states."""

    id = KeyField(primary_key=True, max_length=40)
    total = models.BigIntegerField(default=0)
    succeeded = models.BigIntegerField(default=0)
    failed = models.BigIntegerField(default=0)
    cancelled = models.BigIntegerField(default=0)
    created_at = models.BigIntegerField()
    finished_at = models.BigIntegerField(null=True, db_index=True)
    callback = KeyField(max_length=40, default="")
    owed = models.BooleanField(default=False)  # The callback is in another store, and has not been released yet.
    watched = models.BooleanField(default=False)  # Its dependents must be evaluated when it has ended.

    class Meta:
        db_table = "eddyq_batch"
        verbose_name = _("batch")
        verbose_name_plural = _("batches")
        indexes = (
            HotIndex(name="eddyq_batch_owed", fields=["owed", "finished_at"], where=Q(owed=True)),
            HotIndex(name="eddyq_batch_watched", fields=["watched", "finished_at"], where=Q(watched=True)),
        )

    def __str__(self) -> str:
        return str(self.pk)


class Addition(models.Model):
    """A batch size delta: `jobs` members not yet in the total. An enqueue inserts it to avoid locking the batch."""

    id = models.BigAutoField(primary_key=True)
    batch = KeyField(max_length=40, db_index=True)
    jobs = models.IntegerField()

    class Meta:
        db_table = "eddyq_addition"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.jobs} for {self.batch}"


class BatchCountDelta(models.Model):
    """Finished members that are not yet in their batch's counts, because its row could not be updated then."""

    id = models.BigAutoField(primary_key=True)
    batch = KeyField(max_length=40, db_index=True)
    succeeded = models.IntegerField()
    failed = models.IntegerField()
    cancelled = models.IntegerField()

    class Meta:
        db_table = "eddyq_batch_count_delta"
        default_permissions = ()

    def __str__(self) -> str:
        return f"Count delta of batch {self.batch}"


class Dependency(models.Model):
    """A job waits for a job or a batch. The row keeps the parent from being pruned until the child has finished."""

    id = models.BigAutoField(primary_key=True)
    child = models.BigIntegerField()
    parent = KeyField(max_length=40, db_index=True)
    is_batch = models.BooleanField()
    trusted = models.BooleanField()  # The parent is known to have succeeded, even if its row is deleted.
    dirty = models.BooleanField(default=True)  # A worker has to read the parent's state.
    met = models.BooleanField(default=False)  # The parent has succeeded.

    class Meta:
        db_table = "eddyq_dependency"
        default_permissions = ()
        verbose_name_plural = _("dependencies")
        indexes = (
            models.Index(name="eddyq_dependency_child", fields=["child", "met"]),
            HotIndex(name="eddyq_dependency_dirty", fields=["id"], where=Q(dirty=True), lead=("dirty",)),
        )

    def __str__(self) -> str:
        return f"{self.child} after {self.parent}"
