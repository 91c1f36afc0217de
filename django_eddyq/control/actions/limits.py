"""Sets and removes the limits of groups at run time."""

from django.db import transaction

from django_eddyq.conf.parser import parse_stripped_name
from django_eddyq.conf.schema import LIMIT_PARSERS
from django_eddyq.control.inspection.group_labels import reject_masked_name
from django_eddyq.domain import values
from django_eddyq.domain.limits import Limit
from django_eddyq.models import Rule
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.rules import add_rule, remove_rule


def set_limit(
    pattern: str,
    concurrency: int | None = None,
    rate: str | float | None = None,
    burst: int | None = None,
    ordered: bool = False,
) -> None:
    """Limit each group that matches `pattern`. This overrides EDDYQ["LIMITS"][pattern] and any earlier call."""
    name = parse_stripped_name(pattern, "The pattern")
    reject_masked_name(name)
    options = {"concurrency": concurrency, "rate": rate, "burst": burst}
    parsed = {key: LIMIT_PARSERS[key.upper()](value, key) for key, value in options.items() if value not in (None, "")}
    limit = Limit.create_validated(f"The limit of {name!r}", **parsed, ordered=values.parse_boolean(ordered, "ordered"))
    rule = Rule(kind=Rule.Kind.LIMIT, name=name, **parsed, ordered=limit.ordered)
    with transaction.atomic(using=get_database_alias()):
        remove_limit(name)
        add_rule(rule)


def remove_limit(pattern: str) -> bool:
    """Remove the rule that `set_limit(pattern)` made, so that the settings apply. Return False if there was none."""
    return remove_rule(Rule.Kind.LIMIT, parse_stripped_name(pattern, "The pattern"))
