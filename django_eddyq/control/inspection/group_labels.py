"""Labels for groups whose names contain a secret argument of their jobs."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain

from django.utils.crypto import salted_hmac

from django_eddyq.conf import get_config
from django_eddyq.control.outages import query_all_stores
from django_eddyq.domain.masking import MASK
from django_eddyq.stores.batching import BATCH_SIZE, split_into_batches
from django_eddyq.stores.interfaces import Store
from django_eddyq.tasks.secrets import get_masking_cache, mask_group_and_tags

JOBS_PER_READ = 100  # One page of groups. Each job may have a large payload.
LABEL_SALT = "django_eddyq.control.group_labels"  # Changing it invalidates the labels that users have copied.


def label_groups(names: Iterable[str]) -> dict[str, str]:
    """Return the label of each of `names`, masked with the secrets of one ready or running job of that group.

    A masked name ends with an HMAC, which distinguishes groups and lets `resolve_label` find the real name.
    """
    cache = get_masking_cache("groups")
    masked_names = {name: cache.get(name) for name in names}
    uncached_names = [name for name, masked in masked_names.items() if masked is None]
    if uncached_names:
        for sampled in query_all_stores(partial(_mask_by_sample, uncached_names)).values():
            # A name that one store's job masks stays masked, whatever the jobs of other stores give.
            masked_names |= {name: masked for name, masked in sampled.items() if masked_names[name] in (None, name)}
    cache.update({name: masked for name, masked in masked_names.items() if masked is not None})
    return {
        name: name if masked in (None, name) else f"{masked}{_build_suffix(name)}"
        for name, masked in masked_names.items()
    }


def resolve_label(label: str, paused_groups: Iterable[str]) -> str:
    """Return the name of the paused or active group with this masked `label`, or else `label` itself."""
    if MASK not in label:
        return label
    queues = list(get_config().queues)
    active_groups = query_all_stores(lambda store: store.inspector.list_active_groups(queues, BATCH_SIZE))
    for name in chain(paused_groups, *active_groups.values()):
        if label.endswith(_build_suffix(name)):
            return name
    return label


def reject_masked_name(group: str) -> None:
    """Raise ValueError if `group` contains MASK, whose asterisks would act as a pattern and match other groups."""
    if MASK in group:
        raise ValueError(f"The group name {group!r} is masked. Pass the real name, which is get_job(id).group.")


def _mask_by_sample(names: Sequence[str], store: Store) -> dict[str, str]:
    job_ids = store.stats.sample_group_jobs(names, list(get_config().queues))
    return {
        job.group: mask_group_and_tags(job)[0]
        for ids in split_into_batches(job_ids, JOBS_PER_READ)
        for job in store.jobs.get(ids)
    }


def _build_suffix(name: str) -> str:
    return f" #{salted_hmac(LABEL_SALT, name, algorithm='sha256').hexdigest()[:12]}"
