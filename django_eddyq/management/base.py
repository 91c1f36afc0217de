"""The base class of `runworkers` and `runscheduler`: probes, waiting for the database, and startup checks."""

import os
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError
from django.db import DEFAULT_DB_ALIAS, OperationalError, connections

from django_eddyq.compat.django_management import close_connection_and_pool, has_unapplied_migrations
from django_eddyq.conf.passwords import format_masked_error
from django_eddyq.observability.probe_server import parse_address
from django_eddyq.observability.probes import ProbePublisher
from django_eddyq.stores.django_database import get_database_alias
from django_eddyq.tasks import registry
from django_eddyq.worker.base.diagnostics.logger import logger
from django_eddyq.worker.reporting.job_logging import configure_stderr_logging
from django_eddyq.worker.runtime.stop_signals import handle_stop_signals
from django_eddyq.worker.supervision.health import get_liveness_timeout
from django_eddyq.worker.supervision.supervisor import Supervisor

DATABASE_RETRY_SECONDS = 1


class ServiceCommand(BaseCommand):
    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add(
            "--probe-address",
            metavar="[HOST:]PORT",
            help="Answer /livez and /readyz here. HOST is 127.0.0.1 if left out.",
        )
        add("--probe-file", metavar="PATH", help="Keep this file up to date for `python -m django_eddyq.probe`.")

    def execute(self, *args: Any, **options: Any) -> str | None:
        self._should_wait_for_database = not options.get("burst")
        # No job runs before the supervisor starts, so a stop signal just exits. PID 1 ignores it without a handler.
        with handle_stop_signals(sys.exit), ProbePublisher() as self._probes:
            # Before the checks, which may wait for the database.
            self._start_probes(options["probe_address"], options["probe_file"])
            return super().execute(*args, **options)

    def check(self, *args: Any, **kwargs: Any) -> None:
        # On MySQL, Django's own checks ask the server for its version.
        self._call_when_database_is_up(partial(super().check, *args, **kwargs))

    def prepare_startup(self, verbosity: int) -> None:
        """Configure logging, import the tasks, check the migrations, and close the connections used for that."""
        self._verbosity = verbosity
        configure_stderr_logging(verbosity)
        if self._probe_url:
            self.write_status(f"Probes: {self._probe_url}/livez and /readyz")
        registry.require_task_modules()
        self._require_migrations()
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                close_connection_and_pool(connection)

    def run_supervisor(self, supervisor: Supervisor, *, burst: bool = False) -> None:
        self._probes.status_provider = supervisor.health.get_status
        supervisor.run(on_ready=lambda: self.write_status("Ready." if burst else "Ready. Stop with Ctrl-C."))

    def write_status(self, line: str) -> None:
        if self._verbosity:
            self.stdout.write(line)
            self.stdout.flush()

    def _start_probes(self, address: object, file: object) -> None:
        """Start the configured probes. An empty `address` or `file`, as from an unset variable, disables that one."""
        self._probe_url = None
        try:
            if address not in (None, ""):
                self._probe_url = self._probes.start_server(parse_address(address, "--probe-address"))
            if file:
                self._probes.start_file_writer(Path(str(file)).expanduser().absolute(), ttl=get_liveness_timeout())
        except ValueError as error:
            raise CommandError(str(error)) from None
        if notify_socket := os.environ.get("NOTIFY_SOCKET"):
            self._probes.start_systemd_notifier(notify_socket)

    def _call_when_database_is_up[T](self, action: Callable[[], T]) -> T:
        """Return `action()`, retrying until the database is reachable. With --burst, raise CommandError instead."""
        alias = get_database_alias()
        has_logged = False
        while True:
            try:
                return action()
            except OperationalError as error:
                cause = format_masked_error(error)
                if not self._should_wait_for_database:
                    raise CommandError(f"Cannot reach the database {alias!r}: {cause}") from None
                if not has_logged:
                    logger.error("Waiting for the database %r: %s", alias, cause)
                has_logged = True
                connections[alias].close()
                time.sleep(DATABASE_RETRY_SECONDS)

    def _require_migrations(self) -> None:
        alias = get_database_alias()
        if self._call_when_database_is_up(lambda: has_unapplied_migrations(connections[alias], "django_eddyq")):
            option = "" if alias == DEFAULT_DB_ALIAS else f" --database {alias}"
            raise CommandError(f"django_eddyq has unapplied migrations. Run: python manage.py migrate{option}")
