"""Converts new jobs to the arguments of the Lua operation `enqueue`."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from django_eddyq.compat.json_strings import quote_json_string
from django_eddyq.domain.jobs import JobAttributes, NewJob
from django_eddyq.stores.redis.job_format_v1 import encode_body_affixes

MAX_CACHED_METADATA_LENGTH = 1000  # Longer metadata would make the cache large.


def build_enqueue_arguments(ids: Iterator[str], jobs: Sequence[NewJob], cancelled: bool) -> list[Any]:
    """Return the arguments for `jobs`, taking one of `ids` for each. With `cancelled` they are inserted so."""
    first_attributes = jobs[0][0]
    if len(jobs) == 1 or [job[0] for job in jobs].count(first_attributes) == len(jobs):
        return _encode_similar_jobs(ids, jobs, cancelled)
    args: list[Any] = []
    # The unique key is the last attribute. Jobs that differ only in its value are similar.
    for _, similar_jobs in groupby(jobs, lambda job: (job[0][:-1], not job[0].key)):
        args += _encode_similar_jobs(ids, list(similar_jobs), cancelled)
    return args


def _encode_similar_jobs(ids: Iterator[str], jobs: Sequence[NewJob], cancelled: bool) -> list[Any]:
    """Return the arguments for `jobs`, which differ in nothing but their unique keys and payloads."""
    attributes, unique_keys = jobs[0][0], ""
    if attributes.key:
        attributes = attributes._replace(key="")
        unique_keys = " ".join([job[0].key for job in jobs])
    is_cacheable = len(attributes.metadata) < MAX_CACHED_METADATA_LENGTH
    encode = _encode_attributes if is_cacheable else _encode_attributes.__wrapped__
    attributes_json, body_prefix, body_suffix = encode(attributes, cancelled)
    args: list[Any] = [attributes_json, len(jobs), unique_keys]
    for _, payload in jobs:
        args += next(ids), f"{body_prefix}{quote_json_string(payload)}{body_suffix}"
    return args


@lru_cache(maxsize=1024)
def _encode_attributes(attributes: JobAttributes, cancelled: bool) -> tuple[str, str, str]:
    """Return the JSON that `build_template` reads in Lua, and the text before and after the payload in a body."""
    fields = {
        "queue": attributes.queue,
        "priority": attributes.priority,
        "group": attributes.group,
        "not_before": attributes.not_before,
        "delay": attributes.delay,
        "batch": attributes.batch,
        "after": attributes.after,
        "debounce": attributes.debounce,
        "cancelled": cancelled,
    }
    fields = {name: value for name, value in fields.items() if value}
    if attributes.keep is not None:  # Zero is not its default.
        fields["keep"] = attributes.keep
    return json.dumps(fields), *encode_body_affixes(attributes)
