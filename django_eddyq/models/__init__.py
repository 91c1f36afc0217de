"""The queue's tables. They are internal: applications use `get_job` and `control`.

Class, field, table and index names are fixed by the migrations. Times are microseconds since 1970 unless noted.
"""

from django_eddyq.models.batch import Addition, Batch, BatchCountDelta, Dependency
from django_eddyq.models.job import DeferredOutcome, Job
from django_eddyq.models.limits import Gate, Parking, Rule
from django_eddyq.models.metrics import Activity
from django_eddyq.models.outbox import OutboxCheckpoint, OutboxEntry, RetainedEntry
from django_eddyq.models.schedule import Release, Schedule
from django_eddyq.models.streams import JobLog, LogGroup
from django_eddyq.models.worker import Leader, Worker

__all__ = [
    "Activity",
    "Addition",
    "Batch",
    "BatchCountDelta",
    "DeferredOutcome",
    "Dependency",
    "Gate",
    "Job",
    "JobLog",
    "Leader",
    "LogGroup",
    "OutboxCheckpoint",
    "OutboxEntry",
    "Parking",
    "Release",
    "RetainedEntry",
    "Rule",
    "Schedule",
    "Worker",
]
