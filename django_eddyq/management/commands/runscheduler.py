"""`manage.py runscheduler`: a supervisor without worker processes, for schedules and maintenance."""

from typing import Any

from django_eddyq.management.base import ServiceCommand
from django_eddyq.worker.base.options import WorkerOptions
from django_eddyq.worker.supervision.supervisor import Supervisor


class Command(ServiceCommand):
    help = "Runs schedules and maintenance, but no jobs. Any number may run."

    def handle(self, *args: Any, **options: Any) -> None:
        self.prepare_startup(options["verbosity"])
        self.run_supervisor(Supervisor(WorkerOptions(queues=()), process_count=0, burst=False, can_become_leader=True))
        self.write_status("Stopped.")
