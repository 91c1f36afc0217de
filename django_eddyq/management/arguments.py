"""Declares the subcommands and the options of `manage.py eddyq`."""

from argparse import SUPPRESS, ArgumentParser

from django_eddyq.control.filters import FILTER_PARSERS
from django_eddyq.domain.jobs import State

FILTER_HELP = {
    "state": f"One or more of {', '.join(State)}, with commas between.",
    "error": "The class path of the latest exception.",
    "since": "Enqueued since a time, such as '2030-01-31 09:30', or in the last so many seconds.",
    "until": "Enqueued before a time, or more than so many seconds ago.",
}


def add_eddyq_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="Print JSON instead of a table.")
    subparsers = parser.add_subparsers(dest="action", required=True, metavar="action")

    def add_subcommand(name: str, description: str, *, has_filters: bool = False) -> ArgumentParser:
        subparser = subparsers.add_parser(name, help=description, description=description)
        # The main parser's options are accepted after the subcommand too.
        subparser.add_argument("--json", action="store_true", default=SUPPRESS, help="Print JSON instead of a table.")
        for flag in ("--settings", "--pythonpath"):
            subparser.add_argument(flag, default=SUPPRESS, help=SUPPRESS)
        for flag in ("--traceback", "--no-color"):
            subparser.add_argument(flag, action="store_true", default=SUPPRESS, help=SUPPRESS)
        for key in FILTER_PARSERS if has_filters else ():
            subparser.add_argument(f"--{key}", help=FILTER_HELP.get(key, f"Only jobs with this {key}."))
        return subparser

    subparser = add_subcommand("stats", "Count each queue's jobs.")
    subparser.add_argument("--exact", action="store_true", help="Count every job, without an upper limit.")
    subparser = add_subcommand("jobs", "List jobs.", has_filters=True)
    subparser.add_argument("--limit", default=50, help="The number of jobs to list (default 50, at most 1000).")
    subparser.add_argument("--cursor", help="The cursor that the previous page printed.")
    add_subcommand("show", "Show one job, and why it is not running.").add_argument("id")
    for name, description in (
        ("retry", "Run failed or cancelled jobs again, or scheduled ones now."),
        ("cancel", "Cancel jobs, and ask running ones to stop."),
        ("delete", "Delete jobs that are not running."),
        ("release", "Take running jobs back from a lost worker."),
    ):
        subparser = add_subcommand(name, description, has_filters=True)
        subparser.add_argument("ids", nargs="*", metavar="id", help="Without ids, all jobs that match the filters.")
        subparser.add_argument("--all", action="store_true", help="Every job that the action applies to.")
        subparser.add_argument("--yes", "--no-input", "--noinput", action="store_true", help="Do not ask first.")
    for name in ("pause", "resume"):
        subparser = add_subcommand(name, f"{name.capitalize()} a queue, a group or pattern of groups, or a schedule.")
        target = subparser.add_mutually_exclusive_group(required=True)
        target.add_argument("name", nargs="?", metavar="queue")
        for flag in ("--queue", "--group", "--schedule"):
            target.add_argument(flag)
    subparser = add_subcommand("limit", "List the limits of groups, or set or remove one.")
    subparser.add_argument("pattern", nargs="?", help="A group's name, or a pattern such as 'tenant:*'.")
    for flag in ("--concurrency", "--rate", "--burst"):
        subparser.add_argument(flag)
    for flag in ("--ordered", "--remove"):
        subparser.add_argument(flag, action="store_true")
    add_subcommand("workers", "List the worker processes.")
    add_subcommand("schedules", "List the schedules.").add_argument("--run", metavar="NAME", help="Run this one now.")
    add_subcommand("prune", "Apply the retention settings now.")
    add_subcommand("health", "Exit with 0 if healthy, 1 if degraded and 2 if unhealthy.")
