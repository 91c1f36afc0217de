"""A new user's virtual environment and project. Neither can import from the checkout."""

import os
import subprocess
import sys
import venv
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.docs.pages import README
from tests.support.cleanup_watchdog import CleanupWatchdog
from tests.support.waiting import wait_until

SETTINGS = "mysite/settings.py"


def _build_environment_variables():
    # Without cached bytecode, every command would compile Django again.
    dropped = ("PYTHONPATH", "DJANGO_SETTINGS_MODULE", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if name not in dropped}


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env=_build_environment_variables(), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


class Environment:
    def __init__(self, directory):
        self.directory = directory
        self.python = directory / "bin" / "python"
        venv.create(directory, symlinks=True)

    def install(self, *requirements):
        pip = [sys.executable, "-m", "pip", "--python", self.python]
        run(*pip, "install", "--quiet", "--no-compile", *requirements, cwd=self.directory)

    @property
    def packages(self):
        (directory,) = self.directory.glob("lib/*/site-packages")
        return directory

    def start_project(self, directory, program="django-admin", command="startproject", settings=SETTINGS):
        directory.mkdir()
        run(self.directory / "bin" / program, command, "mysite", ".", cwd=directory)
        return Project(self.python, directory, settings)


class Project:
    def __init__(self, python, directory, settings):
        self.directory = directory
        self._manage = [python, "manage.py"]
        self._settings = settings

    def append(self, file, code):
        with (self.directory / (self._settings if file == SETTINGS else file)).open("a", encoding="utf-8") as stream:
            stream.write(f"\n{code}\n")

    def add_quick_start_files(self):
        for block in README.python:
            if block.file:
                self.append(block.file, block.code)

    def use_postgres(self, url):
        parts = urlsplit(url)
        database = {"HOST": parts.hostname, "PORT": parts.port, "USER": parts.username, "NAME": parts.path[1:]}
        self.append(SETTINGS, f"DATABASES = { {'default': {'ENGINE': 'django.db.backends.postgresql', **database}} }")

    def manage(self, *arguments):
        return run(*self._manage, *arguments, cwd=self.directory)

    def shell(self, code):
        return self.manage("shell", "--no-imports", "--command", code)

    @contextmanager
    def serving(self, *arguments):
        """Runs a worker command, which must stop cleanly and log nothing worse than INFO."""
        log = self.directory / "worker.log"
        with log.open("wb") as output:
            options = {"stdout": output, "stderr": output, "start_new_session": True}
            worker = subprocess.Popen(
                [*self._manage, *arguments], cwd=self.directory, env=_build_environment_variables(), **options
            )
        watchdog = CleanupWatchdog.for_process_group(worker.pid)
        try:
            wait_until(lambda: "Ready" in log.read_text() or worker.poll() is not None, 120, message="the worker")
            assert worker.poll() is None
            yield
        finally:
            worker.terminate()
            worker.wait(60)
            watchdog.release()
            print(log.read_text())
        assert worker.returncode == 0
        assert [word for word in ("WARNING", "ERROR", "Traceback") if word in log.read_text()] == []
