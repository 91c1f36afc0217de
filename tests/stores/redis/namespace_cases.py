"""A project's tests, which test_namespaces.py runs with each test runner."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from django.test import TransactionTestCase

from django_eddyq import control
from tests.support.overrides import export_settings
from tests.testapp.tasks import note


class IsolationTests(TransactionTestCase):
    def assert_starts_empty(self):
        assert control.jobs() == []
        note.enqueue("left behind")

    def test_the_first_test_starts_empty(self):
        self.assert_starts_empty()

    def test_the_second_test_starts_empty(self):
        self.assert_starts_empty()


class WorkerTests(TransactionTestCase):
    def test_a_worker_process_runs_the_tests_job(self):
        job = note.enqueue("test")
        with tempfile.TemporaryDirectory() as directory:
            environment = os.environ | export_settings(Path(directory) / "settings", {})
            command = [sys.executable, "manage.py", "runworkers", "--burst", "--processes", "1"]
            subprocess.run(command, env=environment, check=True, timeout=90)
        job.refresh()
        assert job.state == "succeeded"
