"""The dotted paths that identify exception classes in job histories, filters and the `retry_on` option.

A class of this package that has moved since a release is still stored under its released path. Every release can
therefore import the classes in every history, and a store can filter by error with one comparison.
"""

# When you move or rename an exception class that a history can contain, add it here or update its value.
CURRENT_PATHS_BY_STORED_PATH = {
    "django_eddyq.domain.codec.Unencodable": "django_eddyq.domain.codec.EncodingError",
    "django_eddyq.tasks.batches.MemberCancelled": "django_eddyq.tasks.enqueue.batches.MemberCancelled",
    "django_eddyq.tasks.framework.InvalidTask": "django_eddyq.compat.django_tasks.InvalidTask",
    "django_eddyq.tasks.framework.JobMismatch": "django_eddyq.compat.django_tasks.JobMismatch",
    "django_eddyq.tasks.framework.JobNotFound": "django_eddyq.compat.django_tasks.JobNotFound",
    "django_eddyq.worker.atomic.ClaimLost": "django_eddyq.worker.execution.atomic.ClaimLost",
    "django_eddyq.worker.atomic.TransactionConflict": "django_eddyq.worker.execution.atomic.TransactionConflict",
    "django_eddyq.worker.hygiene.TransactionLeftOpen": (
        "django_eddyq.worker.execution.connections.connection_cleanup.TransactionLeftOpen"
    ),
}
_STORED_PATHS_BY_CURRENT_PATH = {current: stored for stored, current in CURRENT_PATHS_BY_STORED_PATH.items()}


def to_current_path(path: str) -> str:
    """Return the path that this release can import, given a class's stored or current path."""
    return CURRENT_PATHS_BY_STORED_PATH.get(path, path)


def to_stored_path(path: str) -> str:
    """Return the path to store, given a class's stored or current path."""
    return _STORED_PATHS_BY_CURRENT_PATH.get(path, path)
