"""The limits and pauses in effect: those in the settings, overridden by those in the database."""

from django.db.models import Count, QuerySet, Sum

from django_eddyq.conf import get_config
from django_eddyq.domain.limits import Limit, Rules
from django_eddyq.models import Rule
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.stores.notifications import StoreEvent
from django_eddyq.stores.registry import get_database_store


def get_stored_rules() -> QuerySet[Rule]:
    return Rule.objects.using(get_database_alias())


def add_rule(rule: Rule) -> None:
    """Insert `rule`, unless one of its kind and name exists, and notify the workers."""
    get_stored_rules().bulk_create([rule], ignore_conflicts=True)
    get_database_store().notifier.notify_workers([StoreEvent.RULES_CHANGED])


def remove_rule(kind: str, name: str) -> bool:
    """Delete the stored rule and notify the workers. Return whether it existed."""
    store = get_database_store()
    deleted_count = store.delete_queryset(get_stored_rules().filter(kind=kind, name=name))
    store.notifier.notify_workers([StoreEvent.RULES_CHANGED])
    return bool(deleted_count)


def get_rules_version() -> object:
    """Return a value that changes whenever a stored rule is inserted or deleted."""
    return get_stored_rules().aggregate(Count("pk"), Sum("pk"))


def load_rules() -> Rules:
    return merge_rules(list(get_stored_rules()))


def merge_rules(stored_rules: list[Rule]) -> Rules:
    """Return the rules in the settings, overridden by `stored_rules`."""
    limits = {
        rule.name: Limit(rule.concurrency, rule.rate, rule.burst, rule.ordered)
        for rule in stored_rules
        if rule.kind == Rule.Kind.LIMIT
    }
    return Rules(
        {**get_config().limits, **limits},
        {name: queue.limit for name, queue in get_config().queues.items()},
        (rule.name for rule in stored_rules if rule.kind == Rule.Kind.PAUSED_GROUP),
        (rule.name for rule in stored_rules if rule.kind == Rule.Kind.PAUSED_QUEUE),
    )
