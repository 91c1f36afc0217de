"""A fresh Django project in which a page's examples run. docs/contributing.md describes the convention."""

import shutil
from contextlib import ExitStack
from pathlib import Path

from django.core.management import call_command

from tests.docs.pages import README
from tests.support.processes import Process

SETTINGS = "mysite/settings.py"
TESTS = "shop/tests.py"
PRELUDE = """
import django
from django.core.management import call_command

django.setup()
call_command("check", fail_level="WARNING")
namespace = {}
"""


class Project(ExitStack):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.redis_url = None
        self._started = 0
        directory.mkdir()
        call_command("startproject", "mysite", str(directory))

    def add_shop(self):
        """What the manual takes for granted: the quick start's settings, and an app."""
        self.write(block for block in README.python if block.file == SETTINGS)
        shutil.copytree(Path(__file__).parent / "shop", self.directory / "shop")
        self._append(SETTINGS, 'INSTALLED_APPS += ["shop"]\n')

    def write(self, blocks):
        for block in blocks:
            if block.file:
                self._append(block.file, block.code)

    def run_examples(self, page):
        """Run the system checks, import the page's modules, then run its snippets and its tests."""
        files = dict.fromkeys(block.file for block in page.python if block.file)
        script = [PRELUDE]
        script += [f"import {file.removesuffix('.py').replace('/', '.')}" for file in files]
        for block in page.python:
            if not block.file:
                # Padded, so that a traceback points at the line in the page.
                source = "\n" * (block.line - 1) + block.code
                script.append(f"exec(compile({source!r}, {str(page.path)!r}, 'exec'), namespace)")
        self._append("examples.py", "\n".join(script))
        output = self.finish(self._python(self.directory / "examples.py"))
        if TESTS in files:
            self._append("pytest.ini", "[pytest]\n")
            self.finish(self._python("-m", "pytest", self.directory / TESTS))
        return output

    def manage(self, *arguments):
        return self._python(self.directory / "manage.py", *arguments)

    def finish(self, process):
        assert process.wait(120) == 0, process.format_report()
        return process.output

    def _python(self, *arguments):
        self._started += 1
        env = {"DJANGO_SETTINGS_MODULE": "mysite.settings", "PYTEST_ADDOPTS": None, "REDIS_URL": self.redis_url}
        process = Process(arguments, self.directory / f"process-{self._started}.log", env)
        self.callback(process.kill)
        return process

    def _append(self, file, code):
        path = self.directory / file
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as stream:
            stream.write(f"\n{code}")
