"""The processes of one version of the package."""

import os
import re
import subprocess
from multiprocessing.connection import Client

from tests.support.daemon import HOST
from tests.support.processes import REPOSITORY_ROOT
from tests.support.waiting import wait_until

CALL_TIMEOUT = 120
AUTHKEY_VARIABLE = "EDDYQ_TEST_AUTHKEY"


def extract_release(commit, directory):
    """Write the package and manage.py, as they are in ``commit``, to ``directory``."""
    archive = subprocess.run(
        ["git", "-C", REPOSITORY_ROOT, "archive", commit, "django_eddyq", "manage.py"], capture_output=True, check=False
    )
    if archive.returncode:
        raise RuntimeError(
            f"git archive {commit} failed. The upgrade tests need a clone with the full history: "
            f"run `git fetch --unshallow`.\n{archive.stderr.decode()}"
        )
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)


class Version:
    """Starts processes that import the package from ``directory``, which Python puts first on manage.py's path."""

    def __init__(self, directory, workers):
        self.directory = str(directory)
        self._workers = workers
        self._connection = None

    def close(self):
        if self._connection:
            self._connection.close()

    def start_command(self, *arguments, **options):
        settings = {"INSTALLED_APPS": ["django_eddyq", "tests.upgrade.app"]}
        return self._workers.start_python(f"{self.directory}/manage.py", *arguments, settings=settings, **options)

    def migrate(self):
        process = self.start_command("migrate", "--run-syncdb")
        assert process.wait(CALL_TIMEOUT) == 0, process.format_report()

    def start_worker(self, *arguments, **options):
        return self.start_command("runworkers", *arguments, **options).wait_until_ready()

    def call(self, function_name, *args, **kwargs):
        """Return the result of a function such as "snapshot.read_job", in this version's one long-lived process."""
        __tracebackhide__ = True
        self._connection = self._connection or self._start_server()
        self._connection.send((function_name, args, kwargs))
        assert self._connection.poll(CALL_TIMEOUT), f"{function_name} did not return within {CALL_TIMEOUT} s."
        result, traceback = self._connection.recv()
        assert not traceback, f"{function_name} raised on the code in {self.directory}:\n{traceback}"
        return result

    def wait_for_state(self, job_id, state):
        """Wait until the job is in ``state``, and return what snapshot.read_job reads."""
        __tracebackhide__ = True
        wait_until(lambda: self.call("snapshot.get_state", job_id) == state, 60, message=f"job {job_id} to be {state}")
        return self.call("snapshot.read_job", job_id)

    def _start_server(self):
        authkey = os.urandom(16).hex()
        code = "from tests.upgrade.app.server import serve_calls; serve_calls()"
        process = self.start_command("shell", "--no-imports", "-c", code, env={AUTHKEY_VARIABLE: authkey})
        process.wait_until_ready()
        port, directory = re.search(r"Port (\d+), package in (.+)\. Ready", process.output).groups()
        assert directory == self.directory
        return Client((HOST, int(port)), authkey=authkey.encode())
