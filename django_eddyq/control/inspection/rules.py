"""Reads the current limits and pauses: those in the settings, overridden by those in the database."""

from dataclasses import dataclass

from django_eddyq.conf import get_config
from django_eddyq.control.inspection.group_labels import label_groups, resolve_label
from django_eddyq.control.outages import query_database
from django_eddyq.domain import values
from django_eddyq.domain.limits import Limit, Rules, is_pattern
from django_eddyq.domain.masking import MASK
from django_eddyq.models import Rule
from django_eddyq.stores.rules import get_stored_rules, merge_rules
from django_eddyq.tasks.base.keys import normalize_group_name


def find_pauses(group: str) -> tuple[str, ...]:
    """Return the paused names and patterns that match `group`, which may be a label from `groups()`."""
    return rules().find_pauses(parse_group_name(group))


def list_paused_groups() -> list[str]:
    """Return the paused names and patterns, masked."""
    return sorted(label_groups(rules().paused_groups).values())


def parse_group_name(group: str | None) -> str:
    """Return the validated name or pattern for `group`, which may be a label from `groups()`."""
    if isinstance(group, str) and MASK in group:
        group = resolve_label(group, rules().paused_groups)
    name = values.parse_name(normalize_group_name(group, "group"), "group")
    # Whitespace is stripped from a pattern, as in `set_limit`, but not from a name or from a pause that is stored.
    if name != name.strip() and is_pattern(name) and name not in rules().paused_groups:
        return name.strip()
    return name


def rules() -> Rules:
    """Return the current limits and pauses."""
    return merge_rules(_read_stored_rules())


@dataclass(frozen=True)
class LimitRule:
    pattern: str
    limit: Limit
    in_settings: bool
    set_at_run_time: bool  # If True, `limit` overrides any limit in the settings.


def limits() -> list[LimitRule]:
    """Return the limit of each group pattern with its source, sorted by pattern."""
    stored = _read_stored_rules()
    stored_patterns = {rule.name for rule in stored if rule.kind == Rule.Kind.LIMIT}
    return [
        LimitRule(pattern, limit, pattern in get_config().limits, pattern in stored_patterns)
        for pattern, limit in sorted(merge_rules(stored).groups.items())
    ]


def _read_stored_rules() -> list[Rule]:
    return query_database(lambda: list(get_stored_rules()), [])
