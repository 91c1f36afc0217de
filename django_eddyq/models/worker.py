"""The leases of workers and of the maintenance leader."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_eddyq.models.fields import KeyField


class Worker(models.Model):
    """A worker process's lease. Without this row, `rescue_lost_jobs` requeues the worker's running jobs.

    The store accepts the worker's result for a job until that transition clears `Job.claim`.
    """

    id = KeyField(primary_key=True, max_length=100)
    seen_at = models.BigIntegerField()  # The last heartbeat, in microseconds since 1970 on the database's clock.
    info = models.TextField()

    class Meta:
        db_table = "eddyq_worker"
        verbose_name = _("worker")
        verbose_name_plural = _("workers")

    def __str__(self) -> str:
        return str(self.pk)


class Leader(models.Model):
    """One row for each role.

    "upkeep" is the maintenance leader's lease, which only avoids duplicate work. The other rows are locked as mutexes,
    which correctness depends on.
    """

    role = KeyField(primary_key=True, max_length=100)
    holder = KeyField(max_length=100)
    until = models.BigIntegerField(db_column="held_until")

    class Meta:
        db_table = "eddyq_leader"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.role}: {self.holder}"
