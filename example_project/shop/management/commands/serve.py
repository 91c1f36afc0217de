import logging
import secrets
import signal
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from threading import Thread
from typing import Any

from django.contrib.auth.models import User
from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.management import BaseCommand, CommandError, call_command
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.db import DatabaseError

from django_eddyq import StoreUnavailable, Workers
from example_project.shop.traffic import frequent_report, make_traffic

HOST = "127.0.0.1"
USERNAME = "demo"


class Command(BaseCommand):
    help = "Run the example site and its admin on loopback, with workers and sample traffic, until Ctrl-C."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="0 picks a free one. Default: %(default)s.")
        parser.add_argument("--no-traffic", action="store_true", help="Enqueue no sample jobs.")

    def handle(self, *args: Any, port: int, no_traffic: bool, verbosity: int, **options: Any) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        # The port first: a second copy must not change the password of the one that is running.
        with suppress(KeyboardInterrupt), self.listen(port) as server:
            call_command("migrate", verbosity=0)
            password = self.generate_password()
            if verbosity < 2:
                self.silence_loggers()
            # Everything is a thread of this process, so nothing can outlive it.
            with (
                Workers(["payments"], threads=2, grace=1),
                Workers(["default", "webhooks"], threads=6, grace=1),
                self.serving(server),
            ):
                self.print_login(server.server_port, password)
                if no_traffic:
                    signal.pause()
                else:
                    self.run_traffic()
        self.stdout.write("Stopped.")

    def listen(self, port: int) -> ThreadedWSGIServer:
        try:
            server = ThreadedWSGIServer((HOST, port), WSGIRequestHandler)
        except (OSError, OverflowError) as error:
            raise CommandError(f"Cannot listen on {HOST}:{port}: {error}. Choose another with --port.") from error
        server.set_app(StaticFilesHandler(get_wsgi_application()))
        return server

    @contextmanager
    def serving(self, server: ThreadedWSGIServer) -> Iterator[None]:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()

    def generate_password(self) -> str:
        user, _ = User.objects.update_or_create(username=USERNAME, defaults={"is_staff": True, "is_superuser": True})
        user.set_password(password := secrets.token_urlsafe(12))
        user.save()
        return password

    def silence_loggers(self) -> None:
        """Requests, and jobs that fail on purpose, would scroll the login away."""
        for name in ("django.server", "django.request"):
            logging.getLogger(name).setLevel(logging.ERROR)
        for name in ("django_eddyq", "django.tasks", "django_tasks"):
            logging.getLogger(name).setLevel(logging.CRITICAL)

    def print_login(self, port: int, password: str) -> None:
        site = f"http://{HOST}:{port}/"
        self.stdout.write(
            f"Admin:       {site}admin/\n"
            f"Shop:        {site}\n"
            f"Live stream: {site}stock/\n"
            f"Username:    {USERNAME}\n"
            f"Password:    {password}\n"
            "Ready. Stop with Ctrl-C. To see the logs, run with -v 2."
        )
        self.stdout.flush()

    def run_traffic(self) -> None:
        # Not KeyboardInterrupt, which could leave a transaction open and so undo the removal of the schedule.
        received_signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda received, frame: received_signals.append(received))
        with frequent_report():
            for second in takewhile(lambda _: not received_signals, count()):
                try:
                    make_traffic(second)
                except (DatabaseError, StoreUnavailable) as error:
                    # The site stays up, to show the outage.
                    self.stderr.write(f"No sample traffic: {error}")
                time.sleep(1)
