"""Reads the job counts of groups, and how much of its limits each one uses."""

from dataclasses import dataclass, replace

from django_eddyq.conf import get_config
from django_eddyq.control.inspection.group_labels import label_groups
from django_eddyq.control.inspection.rules import rules
from django_eddyq.control.outages import query_all_stores
from django_eddyq.control.pagination import parse_page_size
from django_eddyq.domain import values
from django_eddyq.domain.limits import Limit, LimiterState, Rules, compile_pattern, is_pattern
from django_eddyq.domain.masking import MASK
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.inspector import MAX_READY_COUNT
from django_eddyq.stores.interfaces import Store
from django_eddyq.tasks.base.keys import normalize_group_name


@dataclass(frozen=True)
class GroupStatus:
    name: str  # `groups()` replaces a name that contains a secret by a label, which `pause` and `resume` accept.
    store: str  # Limits apply per store, so a group has a status for each store that has its jobs.
    pattern: str | None  # The pattern of the rule that applies.
    limit: Limit
    running: int
    ready: int
    ready_at_least: bool  # True if counting stopped at `ready`.
    tokens: int | None  # The tokens left in its token bucket. None without a rate limit.
    held_for: float  # Seconds left of a Snooze(group=True).
    paused_by: tuple[str, ...] = ()  # The paused names and patterns that match it.

    @property
    def paused(self) -> bool:
        return self.limit.paused

    @property
    def is_masked(self) -> bool:
        return MASK in self.name

    @property
    def is_pattern(self) -> bool:
        return is_pattern(self.name) and not self.is_masked

    @property
    def has_own_pause(self) -> bool:
        """Whether there is a pause under exactly this name, which `resume` can remove."""
        return self.name in self.paused_by

    @property
    def saturation(self) -> float | None:
        """The highest utilization among its limits, from 0 to 1. None if it has no limit."""
        utilizations = []
        if self.limit.is_capped:
            utilizations.append(self.running / self.limit.max_running)
        if self.tokens is not None:
            utilizations.append(1 - self.tokens / self.limit.bucket_size)
        return min(max(utilizations), 1) if utilizations else None


def count_available_tokens(limit: Limit, full_at: int, now: int) -> int | None:
    """Return the tokens at `now` in a bucket that is full at `full_at` (microseconds), or None without a rate."""
    if not limit.rate:
        return None
    return Limit(rate=limit.rate, burst=limit.burst).get_available_capacity(LimiterState(full_at=full_at), now)


def read_group_statuses(store: Store, names: list[str], current_rules: Rules) -> list[GroupStatus]:
    """Return the status in `store` of each group in `names`, with unmasked names."""
    if not names:
        return []
    now = store.get_time()
    counts_by_group = store.inspector.count_jobs_by_group(names, list(get_config().queues))
    bucket_names = [current_rules.of_group(name).get_bucket_name(name) for name in names]
    # A group's name gives the end of its snooze, and a bucket's name the time when that bucket is full.
    limiter_times = store.inspector.get_limiter_times([*names, *bucket_names])
    statuses = []
    for name, counts in counts_by_group.items():
        limit = current_rules.of_group(name)
        statuses.append(
            GroupStatus(
                name=name,
                store=store.name,
                pattern=current_rules.find_pattern(name),
                limit=limit,
                running=counts.running,
                ready=min(counts.ready, MAX_READY_COUNT),
                ready_at_least=counts.ready >= MAX_READY_COUNT,
                tokens=count_available_tokens(limit, limiter_times.get(limit.get_bucket_name(name), 0), now),
                held_for=max(0, limiter_times.get(name, 0) - now) / MICROS_PER_SECOND,
                paused_by=current_rules.find_pauses(name),
            )
        )
    return statuses


def groups(search: str | None = None, limit: int = 100) -> list[GroupStatus]:
    """Return up to `limit` groups: the paused ones, those with a rule of their own, and the busiest others.

    With `search`, return the group of that name, and for a pattern also the busiest groups that match it.
    """
    limit = parse_page_size(limit)
    current_rules = rules()
    queues = list(get_config().queues)
    # These are listed even if they have no jobs.
    if search is not None and search != "":
        required_names = [values.parse_name(normalize_group_name(search, "search"), "search")]
    else:
        limited_names = sorted(name for name in current_rules.groups if not is_pattern(name))
        required_names = [*sorted(current_rules.paused_groups), *limited_names][:limit]

    def read_store_groups(store: Store) -> list[GroupStatus]:
        if not search:
            active_names = store.inspector.list_active_groups(queues, limit)
        elif is_pattern(required_names[0]):
            sampled_names = store.inspector.list_active_groups(queues, BATCH_SIZE)
            active_names = list(filter(compile_pattern(required_names[0]).match, sampled_names))[:limit]
        else:
            active_names = []
        return read_group_statuses(store, list(dict.fromkeys([*required_names, *active_names])), current_rules)

    def get_sort_key(group: GroupStatus) -> tuple[bool, bool, int, int, str]:
        # The searched name and the pauses come first, or the groups that a pattern matches could fill the page.
        is_pinned = group.has_own_pause or group.name == search
        return not is_pinned, not group.paused, -group.running, -group.ready, group.name

    statuses = [group for store_groups in query_all_stores(read_store_groups).values() for group in store_groups]
    selected = [group for group in statuses if group.running or group.ready or group.held_for]
    # An idle group is listed once, under the default store.
    idle_names = set(required_names) - {group.name for group in selected}
    selected += [group for group in statuses if group.name in idle_names and group.store == get_config().default_store]
    selected = sorted(selected, key=get_sort_key)[:limit]
    labels = label_groups(group.name for group in selected if group.name != search)
    return [_apply_label(group, labels.get(group.name, group.name)) for group in selected]


def _apply_label(group: GroupStatus, label: str) -> GroupStatus:
    pattern = label if group.pattern == group.name else group.pattern
    paused_by = tuple(label if pause == group.name else pause for pause in group.paused_by)
    return replace(group, name=label, pattern=pattern, paused_by=paused_by)
