"""`manage.py runworkers`: parses the options, and runs the supervisor of the worker processes."""

from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from django_eddyq.domain import values
from django_eddyq.management.base import ServiceCommand
from django_eddyq.stores.registry import group_queues_by_store, is_configured_store
from django_eddyq.tasks import registry
from django_eddyq.worker.autoreload import Reloader
from django_eddyq.worker.base import options as defaults
from django_eddyq.worker.base.options import MAX_SLOTS, WorkerOptions, resolve_shared_queues
from django_eddyq.worker.supervision.supervisor import Supervisor, WorkerStartupError

MAX_PROCESSES = 1000


def _parse_optional_count(value: Any, flag: str) -> int | None:
    return None if value is None else values.parse_count(value, flag)


def _parse_worker_options(options: dict[str, Any]) -> WorkerOptions:
    return WorkerOptions(
        queues=resolve_shared_queues(options["queues"], "--queues"),
        threads=values.parse_count(options["threads"], "--threads", maximum=MAX_SLOTS),
        async_slots=values.parse_count(options["async_slots"], "--async-slots", maximum=MAX_SLOTS),
        grace=values.parse_seconds(options["grace"], "--grace"),
        max_jobs=_parse_optional_count(options["max_jobs"], "--max-jobs"),
        max_memory=_parse_optional_count(options["max_memory"], "--max-memory"),
    )


class Command(ServiceCommand):
    help = "Runs jobs, schedules and maintenance until it is stopped."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--queues", metavar="A,B", help="The queues to serve. Default: all that are declared.")
        add("--processes", metavar="N", default=1, help="Default: 1.")
        add("--threads", metavar="N", default=defaults.DEFAULT_THREADS,
            help="Plain jobs that each process runs at once. Default: %(default)s.")  # fmt: skip
        add("--async-slots", metavar="N", default=defaults.DEFAULT_ASYNC_SLOTS,
            help="Async jobs that each process runs at once. Default: %(default)s.")  # fmt: skip
        add("--grace", metavar="S", default=defaults.DEFAULT_GRACE_SECONDS,
            help="Seconds that running jobs get to end when their process stops. Default: %(default)g.")  # fmt: skip
        add("--burst", action="store_true", help="Exit once nothing is due or running.")
        add("--no-scheduler", action="store_true", help="Leave schedules and pruning to other processes.")
        add("--reload", action="store_true", help="Restart when the code changes. For development.")
        add("--max-memory", metavar="MB", help="Replace a process that has grown past this.")
        add("--max-jobs", metavar="N", help="Replace a process after this many jobs.")
        super().add_arguments(parser)

    def handle(self, *args: Any, **options: Any) -> None:
        # Validated here and not by argparse, which never receives the keyword arguments of call_command.
        try:
            process_count = values.parse_count(options["processes"], "--processes", maximum=MAX_PROCESSES)
            worker_options = _parse_worker_options(options)
        except ValueError as error:
            raise CommandError(str(error)) from None
        self.prepare_startup(options["verbosity"])
        self._write_startup_summary(worker_options, process_count)
        supervisor = Supervisor(
            worker_options,
            process_count,
            burst=options["burst"],
            can_become_leader=not options["no_scheduler"],
            verbosity=options["verbosity"],
        )
        reloader = Reloader(supervisor.stop)
        if options["reload"]:
            reloader.start()
        try:
            self.run_supervisor(supervisor, burst=options["burst"])
        except WorkerStartupError as error:
            raise CommandError(str(error)) from None
        if reloader.is_triggered and not supervisor.has_received_signal:
            reloader.restart_process()
        self.write_status("Stopped.")

    def _write_startup_summary(self, worker_options: WorkerOptions, process_count: int) -> None:
        processes = "1 process" if process_count == 1 else f"{process_count} processes"
        threads = "1 thread" if worker_options.threads == 1 else f"{worker_options.threads} threads"
        self.write_status(
            f"eddyq: {processes}, each with {threads} and {worker_options.async_slots} async slots; "
            f"{len(registry.list_declared_tasks())} tasks found."
        )
        for store, queues in group_queues_by_store(worker_options.queues).items():
            configured_queues = [queue for queue in queues if is_configured_store(store, [queue])]
            if configured_queues:
                self.write_status(f"Queues on {store}: {', '.join(configured_queues)}")
