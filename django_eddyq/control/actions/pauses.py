"""Pauses and resumes queues, groups and schedules."""

from django_eddyq.conf import get_config
from django_eddyq.conf.parser import parse_stripped_name
from django_eddyq.control.actions.schedules import pause_schedule, resume_schedule
from django_eddyq.control.inspection.group_labels import reject_masked_name
from django_eddyq.control.inspection.rules import parse_group_name, rules
from django_eddyq.domain.limits import compile_pattern
from django_eddyq.models import Rule
from django_eddyq.stores.registry import get_database_store
from django_eddyq.stores.rules import add_rule, remove_rule


def pause(queue: str | None = None, *, group: str | None = None, schedule: str | None = None) -> None:
    """Start no more jobs of `queue` or `group`, or stop the ticks of `schedule`. Running jobs and enqueuing continue.

    `group` is a name or a pattern, as for `set_limit`.
    """
    _require_one_target(queue, group, schedule)
    get_database_store().prepare_write_transaction()
    if schedule is not None:
        pause_schedule(schedule)
    elif queue is not None:
        name = parse_stripped_name(queue, "queue")
        _require_declared_queue(name)
        add_rule(Rule(kind=Rule.Kind.PAUSED_QUEUE, name=name))
    else:
        name = parse_group_name(group)
        reject_masked_name(name)
        add_rule(Rule(kind=Rule.Kind.PAUSED_GROUP, name=name))


def resume(queue: str | None = None, *, group: str | None = None, schedule: str | None = None) -> bool:
    """Remove the pause that `pause` made with the same argument. Return False if there was none.

    Raise ValueError if there was none although `group` is paused under another name or pattern.
    """
    _require_one_target(queue, group, schedule)
    get_database_store().prepare_write_transaction()
    if schedule is not None:
        return resume_schedule(schedule)
    if queue is not None:
        return _resume_queue(queue)
    return _resume_group(group)


def _resume_queue(queue: str) -> bool:
    name = parse_stripped_name(queue, "queue")
    # A queue that is no longer declared can still have a pause.
    if remove_rule(Rule.Kind.PAUSED_QUEUE, name):
        return True
    _require_declared_queue(name)
    return False


def _resume_group(label: str | None) -> bool:
    name = parse_group_name(label)
    if remove_rule(Rule.Kind.PAUSED_GROUP, name):
        return True
    reject_masked_name(name)
    current_rules = rules()
    if patterns := current_rules.find_pauses(name):
        raise ValueError(
            f"Group {label!r} has no pause of its own: it is paused by the pattern {patterns[0]!r}. "
            "Resume that pattern instead."
        )
    if names := sorted(filter(compile_pattern(name).match, current_rules.paused_groups)):
        raise ValueError(
            f"The pattern {name!r} is not paused, but {len(names)} name(s) that match it are, such as {names[0]!r}. "
            "Resume each of them by the name that it was paused with."
        )
    return False


def _require_one_target(*targets: str | None) -> None:
    if sum(target is not None for target in targets) != 1:
        raise TypeError("Name either a queue or a group or a schedule: queue=…, group=… or schedule=….")


def _require_declared_queue(queue: str) -> None:
    if queue not in get_config().queues:
        raise ValueError(get_config().format_undeclared_queue_error(queue))
