import subprocess
import sys
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, call_command

from django_eddyq import JobFailed, JobHandle, control, get_job
from example_project.shop.catalogue import start_import
from example_project.shop.checkout import OutOfStock, place_order
from example_project.shop.models import Order, Product

CATALOGUE = ["Cup,4.50,40", "Saucer,2.00,40", "Spoon,free,100"]


class Command(BaseCommand):
    help = "Migrate, place a few orders, import products, run a worker, and report what happened."

    def handle(self, *args: Any, **options: Any) -> None:
        self.heading("1. Migrating")
        call_command("migrate", verbosity=0)
        self.stdout.write(f"Database: {settings.DATABASES['default']['NAME']}")
        self.stdout.write(f"Webhooks are queued on {'Redis' if settings.REDIS_URL else 'the database'}.")

        self.heading("2. Placing orders. Each enqueues its payment inside its own transaction.")
        orders = self.place_orders()
        batch = start_import("catalogue.csv", CATALOGUE)
        summary = batch.callback()
        assert summary is not None
        self.stdout.write(f"An import fanned out into {batch.total} jobs. Its summary is {summary.state}.")

        self.heading("3. Running manage.py runworkers")
        sales = self.run_worker(orders, summary)

        self.heading("4. What happened")
        for order in orders:
            self.report(order)
        self.stdout.write(f"Import: {summary.return_value}")
        self.stdout.write(f"Nightly report, run early: {sales}")

    def heading(self, text: str) -> None:
        self.stdout.write(f"\n{text}", self.style.MIGRATE_HEADING)
        self.stdout.flush()

    def place_orders(self) -> list[Order]:
        teapot, _ = Product.objects.update_or_create(name="Teapot", defaults={"price": Decimal("24.50"), "stock": 10})
        orders = []
        for quantity, card in [(1, Order.Card.GOOD), (2, Order.Card.FLAKY), (99, Order.Card.GOOD)]:
            try:
                order = place_order(teapot, quantity, card)
            except OutOfStock as error:
                self.stdout.write(f"{quantity} x {teapot}: {error} The order rolled back, and its job with it.")
            else:
                orders.append(order)
                self.stdout.write(f"{quantity} x {teapot}: {order} committed with job {order.payment_job_id}.")
        return orders

    def run_worker(self, orders: list[Order], summary: JobHandle[Any]) -> Any:
        """Returns the sales report."""
        command = [sys.executable, str(settings.BASE_DIR.parent / "manage.py"), "runworkers", "--processes", "1"]
        with subprocess.Popen(command) as worker:
            try:
                for order in orders:
                    get_job(order.payment_job_id).result(timeout=60)
                    order.refresh_from_db()
                    get_job(order.webhook_job_id).result(timeout=60)
                summary.result(timeout=60)
                sales = control.run_schedule("nightly-sales").result(timeout=60)
            except (JobFailed, TimeoutError) as error:
                raise CommandError(f"A job did not go through: {error!r}") from error
            finally:
                worker.terminate()
        if worker.returncode:
            raise CommandError(f"The worker exited with {worker.returncode}.")
        return sales

    def report(self, order: Order) -> None:
        job = get_job(order.payment_job_id)
        self.stdout.write(f"{order} is {order.status}: job {job.id} {job.state} on attempt {job.attempts}.")
        for error in job.errors:
            self.stdout.write(f"  Retried after {error.traceback.strip().splitlines()[-1]}")
        self.stdout.write(f"  Webhook: {get_job(order.webhook_job_id).return_value}")
