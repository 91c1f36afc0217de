"""Each job's progress and yielded items."""

from django.db import models


class JobLog(models.Model):
    """A job's progress and stream length. It is a separate table, so that a write does not lock the job's row."""

    job = models.BigIntegerField(primary_key=True)
    run = models.BigIntegerField()  # The claim token of the attempt that owns the stream.
    length = models.BigIntegerField()
    expires_at = models.BigIntegerField(db_index=True)
    progress = models.TextField()

    class Meta:
        db_table = "eddyq_log"
        default_permissions = ()

    def __str__(self) -> str:
        return f"Log of job {self.pk}"


class LogGroup(models.Model):
    """A segment of a stream: the items before the offset `end`, one on each line."""

    id = models.BigAutoField(primary_key=True)
    job = models.BigIntegerField()
    run = models.BigIntegerField()
    end = models.BigIntegerField(db_column="end_offset")
    items = models.TextField()

    class Meta:
        db_table = "eddyq_log_group"
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=["job", "run", "end"], name="eddyq_log_group_once"),)

    def __str__(self) -> str:
        return f"Items of job {self.job} up to {self.end}"
