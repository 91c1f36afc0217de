"""The stored form of a job that is not in its store yet: an outbox entry, or the call that a schedule enqueues.

It is the JSON array `[attributes, payload]`. Attributes that have their default value are omitted.
"""

import json
from functools import lru_cache

from django_eddyq.domain.format_version import require_format_version
from django_eddyq.domain.jobs import JobAttributes, NewJob

FORMAT_VERSION = 1

# The stored key of each field of JobAttributes, in stored order. A field can be renamed, but its key cannot.
STORED_KEYS_BY_FIELD = {
    "queue": "queue",
    "task": "task",
    "priority": "priority",
    "group": "group",
    "not_before": "not_before",
    "delay": "delay",
    "options": "options",
    "tags": "tags",
    "metadata": "metadata",
    "keep": "keep",
    "batch": "batch",
    "after": "after",
    "debounce": "debounce",
    "key": "key",
}

_NO_DEFAULT = object()
# The stored key, tuple index and default value of each field.
_STORED_FIELDS = [
    (key, JobAttributes._fields.index(field), JobAttributes._field_defaults.get(field, _NO_DEFAULT))
    for field, key in STORED_KEYS_BY_FIELD.items()
]


def serialize_job(job: NewJob) -> str:
    return f"[{_serialize_attributes(job[0])}, {json.dumps(job[1])}]"


@lru_cache(maxsize=1)  # Consecutive jobs usually have equal attributes.
def _serialize_attributes(attributes: JobAttributes) -> str:
    return json.dumps(
        {key: attributes[index] for key, index, default in _STORED_FIELDS if attributes[index] != default}
    )


def deserialize_job(text: str) -> NewJob:
    """Ignore unknown keys, which a newer release may write. Raise UnsupportedFormatError for a later version."""
    stored = json.loads(text)
    # The version marker may be on an object that replaces the array, or among the attributes.
    require_format_version(stored[0] if isinstance(stored, list) else stored, FORMAT_VERSION, "job")
    attributes, payload = stored
    fields = {field: attributes[key] for field, key in STORED_KEYS_BY_FIELD.items() if key in attributes}
    return JobAttributes(**fields), payload
