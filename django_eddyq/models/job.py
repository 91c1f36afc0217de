"""Jobs, and transitions that could not be applied yet."""

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from django_eddyq.domain.values import MAX_NAME_LENGTH
from django_eddyq.models.fields import HotIndex, KeyField


class Job(models.Model):
    """A job on the database store. Read and change it through `get_job` and `control`.

    Times are microseconds since 1970 on the database's clock, so neither USE_TZ nor daylight saving can move them.
    """

    # Fixed-width columns come first: PostgreSQL then reads them at fixed offsets.
    id = models.BigAutoField(primary_key=True)
    enqueued_at = models.BigIntegerField()
    run_at = models.BigIntegerField()
    attempts = models.IntegerField(db_default=0)
    # How many times its process crashed while running it, or its worker's lease expired while it was claimed.
    # These are not included in `attempts`.
    losses = models.SmallIntegerField(db_default=0)
    priority = models.SmallIntegerField(db_default=0)
    cancel_requested = models.BooleanField(db_default=False)
    debounce = models.BooleanField(db_default=False)
    # Whether claims find the job in the index of groups. True for a grouped job until its group is parked.
    exposed = models.BooleanField(db_default=False)
    watched = models.BooleanField(db_default=False)  # It has Dependency rows to resolve when it finishes.
    state = KeyField(max_length=9)
    queue = KeyField(max_length=MAX_NAME_LENGTH)
    group = KeyField(max_length=MAX_NAME_LENGTH, db_column="group_key", db_default="")
    claim = models.BigIntegerField(null=True)  # The fencing token of the current attempt. Set only while running.
    started_at = models.BigIntegerField(null=True)
    finished_at = models.BigIntegerField(null=True)
    keep = models.BigIntegerField(null=True)  # Its own retention, in microseconds. `prune_at` follows from it.
    prune_at = models.BigIntegerField(null=True)
    forgiven = models.IntegerField(null=True)  # The value of `attempts` at the last manual retry.
    task = KeyField(max_length=MAX_NAME_LENGTH)
    worker = KeyField(max_length=100, db_default="")
    key = KeyField(max_length=32, null=True, db_column="job_key")  # The hash of its unique key.
    # A copy of `key` for as long as the job owns that key, and otherwise NULL.
    unique_key = KeyField(max_length=32, null=True)
    batch = KeyField(max_length=40, null=True)
    # Text that is opaque to the store.
    options = models.TextField(db_default="")
    tags = models.TextField(db_default="")
    metadata = models.TextField(db_default="")
    payload = models.TextField()
    result = models.TextField(db_default="")
    history = models.TextField(db_default="")

    class Meta:
        db_table = "eddyq_job"
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        indexes = (
            HotIndex(
                name="eddyq_job_ready",
                fields=["queue", "group", "-priority", "run_at", "id"],
                where=Q(state="ready"),
                lead=("state",),
            ),
            HotIndex(
                name="eddyq_job_scheduled",
                fields=["state", "queue", "run_at", "id"],
                where=Q(state__in=["scheduled", "waiting"]),
            ),
            HotIndex(name="eddyq_job_running", fields=["queue", "claim"], where=Q(state="running"), lead=("state",)),
            HotIndex(
                name="eddyq_job_finished",
                fields=["state", "queue", "finished_at", "id", "keep"],
                where=Q(finished_at__isnull=False),
            ),
            # For the round-robin scan of groups.
            HotIndex(
                name="eddyq_job_lanes",
                fields=["queue", "-priority", "group"],
                where=Q(state="ready", exposed=True),
                lead=("state", "exposed"),
            ),
            # For each group's running count, and an ordered group's started job.
            HotIndex(
                name="eddyq_job_begun",
                fields=["group", "state", "started_at"],
                where=~Q(group="") & Q(started_at__isnull=False, finished_at__isnull=True),
            ),
            # Descending, so that InnoDB's lock on the gap before a key never blocks inserts of jobs without a key.
            HotIndex(name="eddyq_job_unique", fields=["-unique_key"], where=Q(unique_key__isnull=False), unique=True),
            # For a debounced job's predecessor.
            HotIndex(
                name="eddyq_job_twins", fields=["key", "finished_at"], where=Q(debounce=True, finished_at__isnull=True)
            ),
            HotIndex(name="eddyq_job_members", fields=["batch", "id"], where=Q(batch__isnull=False)),
            HotIndex(
                name="eddyq_job_watched",
                fields=["watched", "finished_at"],
                where=Q(watched=True, finished_at__isnull=False),
            ),
            HotIndex(name="eddyq_job_kept", fields=["prune_at"], where=Q(prune_at__isnull=False)),
        )

    def __str__(self) -> str:
        return f"{self.task} {self.pk}"


class DeferredOutcome(models.Model):
    """The outcome of a job whose row could not be updated when its attempt ended. Any worker applies it later."""

    id = models.BigAutoField(primary_key=True)
    job = models.BigIntegerField(db_index=True)
    data = models.TextField()  # See stores/database/transition_format.py.
    error = models.TextField()  # Why the database rejected the outcome. Empty if the job's row was locked.

    class Meta:
        db_table = "eddyq_deferred_outcome"
        default_permissions = ()

    def __str__(self) -> str:
        return f"Deferred outcome of job {self.job}"
