"""`manage.py eddyq`: inspects and changes jobs, queues, limits and schedules, through `django_eddyq.control`."""

import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import DatabaseError
from django.utils import timezone

from django_eddyq import control
from django_eddyq.compat.django_management import write_unstyled
from django_eddyq.compat.django_tasks import InvalidTask, JobNotFound
from django_eddyq.conf.passwords import format_masked_error
from django_eddyq.control.actions.bulk import DEFAULT_STATES, sum_with_progress
from django_eddyq.control.actions.jobs import JOB_ACTIONS
from django_eddyq.control.filters import FILTER_PARSERS, reject_empty_filters
from django_eddyq.control.inspection.rules import find_pauses
from django_eddyq.control.outages import OUTAGE_ERRORS
from django_eddyq.management import reports
from django_eddyq.management.arguments import add_eddyq_arguments
from django_eddyq.management.reports import MAX_MESSAGE_LENGTH, Report
from django_eddyq.management.terminal import format_json, format_text, report_progress

EXIT_UNCHANGED = 1
EXIT_BAD_INPUT = 2
EXIT_STORE_DOWN = 3
PAST_TENSE_BY_ACTION = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted", "release": "Released"}


class Command(BaseCommand):
    help = "Inspect and manage the job queues."
    # The checks are slow, and on MySQL they fail while the database is down.
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_eddyq_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        outages: dict[str, str] = {}
        try:
            if build_report := _select_read_only_report(options):
                with control.tolerating_outages() as outages:
                    report = build_report()
            else:
                report = self._apply_change(options)
        except OUTAGE_ERRORS as error:
            raise CommandError(format_masked_error(error), returncode=EXIT_STORE_DOWN) from error
        except DatabaseError as error:
            message = f"{format_masked_error(error)}. Has `migrate` been run?"
            raise CommandError(message, returncode=EXIT_STORE_DOWN) from error
        except (JobNotFound, LookupError) as error:
            raise CommandError(format_text(error, MAX_MESSAGE_LENGTH), returncode=EXIT_UNCHANGED) from error
        except (InvalidTask, ValueError) as error:
            raise CommandError(format_text(error, MAX_MESSAGE_LENGTH), returncode=EXIT_BAD_INPUT) from error
        self.stdout.write(format_json(report.data) if options["json"] else report.text)
        if outages and options["action"] != "health":
            causes = " ".join(f"Store {name!r} is down: {cause}" for name, cause in outages.items())
            raise CommandError(f"This is incomplete. {causes}", returncode=EXIT_STORE_DOWN)
        if report.exit_code:
            sys.exit(report.exit_code)

    def _apply_change(self, options: dict[str, Any]) -> Report:
        match options["action"]:
            case "pause":
                return _pause_target(*_get_pause_target(options))
            case "resume":
                return _resume_target(*_get_pause_target(options))
            case "limit":
                return _change_limit(options)
            case "schedules":
                job = control.run_schedule(options["run"])
                return Report({"id": job.id}, f"Enqueued job {job.id}.")
            case "prune":
                with report_progress(self.stderr, "Deleted") as progress:
                    deleted_count = control.prune(progress=progress)
                return Report({"deleted": deleted_count}, f"Deleted {deleted_count:,} job(s).")
            case job_action:
                return self._apply_job_action(job_action, options)

    def _apply_job_action(self, action: str, options: dict[str, Any]) -> Report:
        ids = options["ids"]
        changed_count = self._apply_to_ids(action, options) if ids else self._apply_to_matches(action, options)
        exit_code = EXIT_UNCHANGED if changed_count < len(set(ids)) else 0
        text = f"{PAST_TENSE_BY_ACTION[action]} {changed_count:,} job(s)."
        return Report({"changed": changed_count}, text, exit_code)

    def _apply_to_ids(self, action: str, options: dict[str, Any]) -> int:
        """Return how many jobs changed, and write to stderr why each other one did not."""
        if _get_filters(options) or options["all"]:
            raise ValueError("Give either ids or filters, not both.")
        changed_count = 0
        for job_id in dict.fromkeys(options["ids"]):
            try:
                if JOB_ACTIONS[action](job_id):
                    changed_count += 1
                else:
                    state = control.details(job_id).state
                    self.stderr.write(f"Cannot {action} job {format_text(job_id)}, which is {state}.")
            except JobNotFound as error:
                self.stderr.write(format_text(error, MAX_MESSAGE_LENGTH))
        return changed_count

    def _apply_to_matches(self, action: str, options: dict[str, Any]) -> int:
        """Return how many jobs changed. On a terminal, and without --yes, ask for confirmation first."""
        filters = _get_filters(options)
        reject_empty_filters(filters)
        if not filters and not options["all"]:
            raise ValueError(f"Say what to {action}: ids, filters such as --queue or --task, or --all.")
        if not options["yes"] and sys.stdin.isatty():
            # The confirmation does not cover jobs that are enqueued while the prompt is open.
            filters.setdefault("until", timezone.now())
            self._require_confirmation(action, filters)
        with report_progress(self.stderr, PAST_TENSE_BY_ACTION[action]) as progress:
            return sum_with_progress((step.changed for step in control.steer_in_steps(action, **filters)), progress)

    def _require_confirmation(self, action: str, filters: dict[str, Any]) -> None:
        count = control.count(**{"state": DEFAULT_STATES[action], **filters})
        qualifier = "at least " if count.at_least else ""
        write_unstyled(self.stderr, f"{action.capitalize()} {qualifier}{count.number:,} job(s)? [y/N] ")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was changed.", returncode=EXIT_UNCHANGED)


def _select_read_only_report(options: dict[str, Any]) -> Callable[[], Report] | None:
    """Return the function that builds the requested report, or None if `options` request a change."""
    match options:
        case {"action": "stats", "exact": exact}:
            return partial(reports.build_stats_report, exact)
        case {"action": "jobs", "limit": limit, "cursor": cursor}:
            return partial(reports.build_job_list_report, limit, cursor, **_get_filters(options))
        case {"action": "show", "id": job_id}:
            return partial(reports.build_job_report, job_id)
        case {"action": "workers"}:
            return reports.build_workers_report
        case {"action": "health"}:
            return reports.build_health_report
        case {"action": "schedules", "run": None}:
            return reports.build_schedules_report
        case {"action": "limit", "pattern": None} if not _get_limit_options(options) and not options["remove"]:
            return reports.build_limits_report
    return None


def _get_pause_target(options: dict[str, Any]) -> tuple[str, str]:
    """Return the keyword of `control.pause` and its value. The positional `name` is a queue."""
    names_by_kind = {kind: options[kind] for kind in ("queue", "group", "schedule") if options[kind] is not None}
    if options["name"] is not None:
        names_by_kind.setdefault("queue", options["name"])
    (target,) = names_by_kind.items()
    return target


def _pause_target(kind: str, name: str) -> Report:
    control.pause(**{kind: name})
    return Report({kind: name, "paused": True}, f"Paused {kind} {format_text(name)}.")


def _resume_target(kind: str, name: str) -> Report:
    was_paused = control.resume(**{kind: name})
    remaining_pauses = find_pauses(name) if kind == "group" else ()
    if remaining_pauses:
        pattern = format_text(remaining_pauses[0])
        message = f"Removed the pause of group {format_text(name)}, but it is still paused by “{pattern}”."
    elif was_paused:
        message = f"Resumed {kind} {format_text(name)}."
    else:
        message = f"{kind.capitalize()} {format_text(name)} was not paused."
    return Report({kind: name, "paused": bool(remaining_pauses)}, message)


def _change_limit(options: dict[str, Any]) -> Report:
    pattern = options["pattern"]
    limit_options = _get_limit_options(options)
    if pattern is None or bool(limit_options) == options["remove"]:
        raise ValueError("Give a pattern, and either --remove or some of --concurrency, --rate, --burst, --ordered.")
    if limit_options:
        control.set_limit(pattern, **limit_options)
    elif not control.remove_limit(pattern):
        raise LookupError(f"No limit was set for {pattern!r} at run time. One in the settings is removed there.")
    return reports.build_limits_report()


def _get_filters(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in FILTER_PARSERS if options[name] is not None}


def _get_limit_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in ("concurrency", "rate", "burst", "ordered") if options[name]}
