"""Builds the output of the read-only subcommands of `manage.py eddyq`, both as text and as JSON data."""

from typing import Any, NamedTuple

from django_eddyq import control
from django_eddyq.control.formatting import format_duration
from django_eddyq.control.inspection.rules import list_paused_groups
from django_eddyq.control.pagination import parse_page_size, read_full_page
from django_eddyq.domain.jobs import QueueStats, State
from django_eddyq.domain.values import MICROS_PER_SECOND
from django_eddyq.management.terminal import format_table, format_text
from django_eddyq.models import Schedule
from django_eddyq.tasks.base.datetimes import to_django_datetime

HEALTH_EXIT_CODES = {control.Status.HEALTHY: 0, control.Status.DEGRADED: 1, control.Status.UNHEALTHY: 2}
MAX_MESSAGE_LENGTH = 2000
MAX_TRACEBACK_LENGTH = 20_000


class Report(NamedTuple):
    data: Any  # Printed with --json.
    text: str  # Printed otherwise.
    exit_code: int = 0


def _format_count(stats: QueueStats, state: str) -> str:
    return f"{getattr(stats, state):,}{'+' if state in stats.at_least else ''}"


def _format_optional_duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def build_stats_report(exact: bool) -> Report:
    queues = control.overview().queues
    exact_stats = control.stats() if exact else {}
    count_columns = (*State, "retrying")
    data = {}
    rows = []
    for queue in queues:
        stats = exact_stats.get(queue.name, queue.stats)
        data[queue.name] = vars(stats) | {
            "store": queue.store,
            "paused": queue.paused,
            "workers": queue.workers,
            "store_down": queue.store_down,
        }
        counts = ["?" if queue.store_down else _format_count(stats, column) for column in count_columns]
        oldest_ready_age = _format_optional_duration(stats.oldest_ready_age)
        flags = {"paused": queue.paused, "store down": queue.store_down, "not declared": not queue.declared}
        note = ", ".join(label for label, is_set in flags.items() if is_set)
        rows.append((queue.name, queue.store, *counts, oldest_ready_age, queue.workers, note))
    return Report(data, format_table(("queue", "store", *count_columns, "oldest ready", "workers", "note"), rows))


def build_job_list_report(limit: int, cursor: str | None, **filters: Any) -> Report:
    def read_page(page_limit: int, page_cursor: str | None) -> control.Page[control.JobSummary]:
        return control.summaries(limit=page_limit, cursor=page_cursor, **filters)

    page = read_full_page(read_page, parse_page_size(limit), cursor)
    headings = ("id", "state", "queue", "call", "attempts", "enqueued", "error")
    rows = [
        (job.id, job.state, job.queue, f"{job.task}({job.arguments})", job.attempts, job.enqueued_at, job.error)
        for job in page
    ]
    lines = [format_table(headings, rows) if rows else "No job matches."]
    if page.cursor:
        lines.append(f"There are more. To go on, add: --cursor={page.cursor}")
    return Report({"jobs": page, "cursor": page.cursor}, "\n".join(lines))


def build_job_report(job_id: str) -> Report:
    job = control.details(job_id)
    # A positional argument whose parameter name is unknown is labelled with its index.
    arg_labels = [*job.parameters, *map(str, range(len(job.parameters), len(job.args)))]
    arguments = [*zip(arg_labels, job.args, strict=False), *job.kwargs.items()]
    fields = [
        *((name, getattr(job, name)) for name in ("id", "task", "state", "queue", "store", "priority")),
        *(("why", reason.message) for reason in job.reasons),
        *((f"argument {label}", repr(value)) for label, value in arguments),
        ("group", job.group),
        ("tags", ", ".join(job.tags)),
        ("batch", job.batch_id),
        ("metadata", job.metadata or None),
        ("attempts", job.attempts),
        ("worker", job.worker),
        ("enqueued", job.enqueued_at),
        ("due", job.run_at),
        ("started", job.started_at),
        ("finished", job.finished_at),
        ("took", _format_optional_duration(job.duration)),
        ("progress", job.progress and f"{job.progress.done} of {job.progress.total or '?'} {job.progress.message}"),
        ("result", repr(job.result) if job.state == State.SUCCEEDED else None),
    ]
    lines = [format_table((), [(label, value) for label, value in fields if value is not None and value != ""])]
    for entry in job.history:
        heading = f"Attempt {entry.attempt}" if entry.attempt else "No attempt spent"
        lines += ["", f"{heading}, {format_text(entry.finished_at)}, worker {format_text(entry.worker)}:"]
        lines.append(format_text(entry.traceback.rstrip(), MAX_TRACEBACK_LENGTH, keep="\n\t"))
    return Report(job, "\n".join(lines))


def build_workers_report() -> Report:
    workers = control.workers()
    headings = ("id", "host", "pid", "queues", "threads", "async slots", "jobs", "heartbeat")
    rows = []
    for worker in workers:
        queues = ",".join(worker.queues)
        heartbeat = f"{format_duration(worker.silence)} ago{', lost' if worker.is_lost else ''}"
        rows.append(
            (
                worker.id,
                worker.host,
                worker.pid,
                queues,
                worker.threads,
                worker.async_slots,
                len(worker.jobs),
                heartbeat,
            )
        )
    data = [vars(worker) | {"lost": worker.is_lost} for worker in workers]
    return Report(data, format_table(headings, rows) if rows else "No worker is running.")


def _serialize_schedule(row: Schedule) -> dict[str, Any]:
    return {
        **{name: getattr(row, name) for name in ("name", "task", "timezone", "catch_up", "overlap", "paused")},
        "cron": row.cron or None,
        "every": row.every and row.every / MICROS_PER_SECOND,
        "next_run": None if row.paused else to_django_datetime(row.next_at),
        "last_run": row.last_at and to_django_datetime(row.last_at),
        "declared": bool(row.release),
        "error": row.error,
    }


def build_schedules_report() -> Report:
    schedules = [_serialize_schedule(row) for row in control.schedules()]
    headings = ("name", "task", "when", "next", "last", "error")
    rows = []
    for schedule in schedules:
        timing = (
            f"{schedule['cron']} ({schedule['timezone']})" if schedule["cron"] else f"every {schedule['every']:g} s"
        )
        next_run = schedule["next_run"] or "paused"
        rows.append((schedule["name"], schedule["task"], timing, next_run, schedule["last_run"], schedule["error"]))
    return Report(schedules, format_table(headings, rows) if rows else "No schedules.")


def _build_limit_row(rule: control.LimitRule) -> tuple[Any, ...]:
    limit = rule.limit
    rate = limit.rate and f"{limit.rate:g}/s"
    source = "run time" if rule.set_at_run_time else "settings"
    return rule.pattern, limit.concurrency, rate, limit.burst, "yes" if limit.ordered else None, source


def build_limits_report() -> Report:
    rules = control.limits()
    paused_groups = list_paused_groups()
    headings = ("pattern", "concurrency", "rate", "burst", "ordered", "from")
    lines = [format_table(headings, map(_build_limit_row, rules)) if rules else "No limits."]
    lines += [f"Paused group: {format_text(group)}" for group in paused_groups]
    return Report({"limits": rules, "paused_groups": paused_groups}, "\n".join(lines))


def build_health_report() -> Report:
    health = control.health()
    lines = [health.status.value]
    lines += [f"- {format_text(problem.message, MAX_MESSAGE_LENGTH)}" for problem in health.reasons]
    return Report(health, "\n".join(lines), HEALTH_EXIT_CODES[health.status])
