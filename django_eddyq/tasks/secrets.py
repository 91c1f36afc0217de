"""Finds the values of a job that must be masked in logs, traces and the admin."""

from typing import Any

from django_eddyq.conf import cache_per_settings, get_config
from django_eddyq.conf.passwords import get_configured_passwords
from django_eddyq.domain.codec import decode_value
from django_eddyq.domain.errors import UnknownTask
from django_eddyq.domain.jobs import JobRecord, unpack_tags
from django_eddyq.domain.masking import extract_argument_secrets, get_masker
from django_eddyq.tasks import registry
from django_eddyq.tasks.base.signatures import get_signature
from django_eddyq.tasks.base.stored_options import load_overrides

MAX_CACHE_ENTRIES = 10_000


def get_parameter_names(job: JobRecord, count: int) -> list[str]:
    """Return the parameter name of each of the job's `count` positional arguments, or [] if its task is unknown."""
    try:
        task = registry.resolve_task(job.task, load_overrides(job.options)[1])
    except UnknownTask, ValueError, TypeError, KeyError, ImportError:
        return []
    names: list[str] = []
    for parameter in get_signature(task.func).parameters.values():
        if parameter.kind == parameter.VAR_POSITIONAL:
            names += [parameter.name] * (count + 1)
        elif parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD):
            names.append(parameter.name)
    return names[task.takes_context :][:count]


def find_job_secrets(job: JobRecord) -> list[str]:
    """Return the values of the job's secret-looking arguments and metadata.

    Every positional string whose parameter is unknown in this process counts as one.
    """
    try:
        args, kwargs = decode_value(job.payload)
        metadata = decode_value(job.metadata or "{}")
    except Exception:
        # A corrupt job must still be reported, and its task never saw the arguments.
        return []
    names = get_parameter_names(job, len(args))
    unnamed = [value for value in args[len(names) :] if isinstance(value, str)]
    return [*extract_argument_secrets([*args, metadata], kwargs, names, get_config().secret_names), *unnamed]


def collect_secrets_to_mask(job: JobRecord) -> list[str]:
    """Return the job's secret-looking arguments and metadata, and the passwords in the settings."""
    return [*find_job_secrets(job), *get_configured_passwords()]


def mask_group_and_tags(job: JobRecord, secrets: list[str] | None = None) -> tuple[str, list[str]]:
    """Return the job's group and tags, which can be derived from its arguments, without its secrets."""
    if secrets is None:
        secrets = collect_secrets_to_mask(job)
    masker = get_masker(frozenset(secrets), get_config().secret_names)
    return masker.mask_text(job.group), list(map(masker.mask_text, unpack_tags(job.tags)))


def get_masking_cache(name: str) -> dict[Any, Any]:
    """Return this process's cache of masked texts for `name`. It is emptied when it is full or a setting changes."""
    if len(_create_cache(name)) > MAX_CACHE_ENTRIES:
        _create_cache(name).clear()
    return _create_cache(name)


@cache_per_settings
def _create_cache(name: str) -> dict[Any, Any]:
    return {}
