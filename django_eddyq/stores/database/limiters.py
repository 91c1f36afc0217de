"""Reads and writes limiter states: running counts, token buckets (GCRA) and holds. The latter two are Gate rows."""

from collections.abc import Mapping

from django_eddyq.domain.limits import Limit, LimiterState
from django_eddyq.models import Gate
from django_eddyq.stores.database.dialect import Dialect


def read_limiter_states(db: Dialect, limits_by_group: Mapping[str, Limit]) -> dict[str, LimiterState]:
    """Return the state of each group, except for "" (ungrouped jobs), without locking it."""
    limits = {group: limit for group, limit in limits_by_group.items() if group}
    if not limits:
        return {}
    capped_groups = [group for group, limit in limits.items() if limit.is_capped]
    running_counts = dict(db.run_query("count_running_by_group", {"groups": capped_groups})) if capped_groups else {}
    bucket_names = {group: limit.get_bucket_name(group) for group, limit in limits.items() if limit.rate}
    times = dict(db.run_query("get_limiter_times", {"groups": [*limits, *bucket_names.values()]}))
    return {
        group: LimiterState(running_counts.get(group, 0), times.get(bucket_names.get(group), 0), times.get(group, 0))
        for group in limits
    }


def write_limiter_times(db: Dialect, times_by_name: Mapping[str, int]) -> None:
    """Set when each hold ends or each bucket is full. The rows are locked in the order of `times_by_name`."""
    db.upsert_rows([Gate(name=name, until=time) for name, time in times_by_name.items()], ["name"], "until")


def hold_groups(db: Dialect, delays_by_group: Mapping[str, int]) -> None:
    """Let no job of each group start for its delay, in microseconds. A longer existing hold is kept."""
    now = db.get_time()
    existing = dict(db.get_queryset(Gate).filter(name__in=delays_by_group).values_list("name", "until"))
    end_times = {group: max(now + delay, existing.get(group, 0)) for group, delay in sorted(delays_by_group.items())}
    write_limiter_times(db, end_times)
