"""Finding the modules that declare tasks, without importing any others."""

import secrets
import sys

import pytest

from django_eddyq import get_job
from django_eddyq.testing import drain, enqueued
from tests.contract.test_names import enqueue_by_task_name
from tests.support.marks import on_sqlite_only
from tests.testapp.tasks import echo

pytestmark = on_sqlite_only

FUNCTION = "def send():\n    return 'sent'\n"
WRAPPER = (
    "from django_eddyq import task as declare\ndef background(function):\n    return declare(priority=1)(function)\n"
)
CELERY_MODULE = f"from absent_celery import shared_task\n@shared_task\n{FUNCTION}"


@pytest.fixture
def write_package(tmp_path, monkeypatch):
    """Write a package with a unique name, which replaces PACKAGE in each source, and return that name."""

    def write_package(sources):
        name = f"package_{secrets.token_hex(4)}"
        for relative_path, source in {"__init__.py": "", **sources}.items():
            path = tmp_path / name / relative_path
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source.replace("PACKAGE", name))
        monkeypatch.syspath_prepend(tmp_path)
        return name

    return write_package


@pytest.fixture
def install_app(write_package, settings, tmp_path):
    """Write an app, and return the keyword arguments that install it in a new process."""

    def install_app(sources):
        installed_apps = [write_package(sources), *settings.INSTALLED_APPS]
        return {"settings": {"INSTALLED_APPS": installed_apps}, "env": {"PYTHONPATH": tmp_path}}

    return install_app


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (CELERY_MODULE, "No module named 'absent_celery'"),
        ("raise RuntimeError('Define RQ_QUEUES.')", "Define RQ_QUEUES."),
    ],
    ids=["absent", "unconfigured"],
)
def test_a_module_for_another_queue_is_a_warning(workers, install_app, source, cause):
    options = install_app({"tasks.py": source})
    process = workers.start_command("migrate", **options)
    assert process.wait() == 0, process.format_report()
    assert "django_eddyq.W010" in process.output and cause in process.output
    job = echo.enqueue(1)
    workers.run_burst(**options)
    assert job.result(0) == 1


@pytest.mark.parametrize(
    "sources",
    [
        {"tasks.py": "import absent_library\nfrom django_eddyq import task"},
        {
            "tasks/__init__.py": "from . import mail",
            "tasks/mail.py": f"import absent_library\nfrom ..jobs import background\n@background\n{FUNCTION}",
            "jobs.py": WRAPPER,
        },
    ],
    ids=["module", "package"],
)
def test_a_missing_dependency_of_declared_tasks_stops_workers_but_not_migrate(workers, install_app, sources):
    options = install_app(sources)
    migrate = workers.start_command("migrate", **options)
    assert migrate.wait() == 0, migrate.format_report()
    assert "Workers do not start without it" in migrate.output
    worker = workers.start("--burst", wait=False, **options)
    assert worker.wait() != 0
    assert "ModuleNotFoundError: No module named 'absent_library'" in worker.output


def test_a_bug_in_a_module_of_declared_tasks_is_an_error(workers, install_app):
    process = workers.start_command("check", **install_app({"tasks.py": "from django_eddyq import task\n1 / 0"}))
    assert process.wait() != 0
    assert "ZeroDivisionError" in process.output


@pytest.mark.parametrize(
    "sources",
    [
        {"mail.py": f"from PACKAGE.jobs import background\n@background\n{FUNCTION}"},
        {"mail.py": f"from . import jobs\n@jobs.background\n{FUNCTION}"},
        {"mail.py": f"import PACKAGE.jobs\n{FUNCTION}send = PACKAGE.jobs.background(send)"},
        {
            "mail.py": f"from .api import *\n@queue.job(retries=1)\n{FUNCTION}",
            "api/__init__.py": "from .queues import queue",
            "api/queues.py": (
                "class Queue:\n"
                "    def job(self, retries):\n"
                "        from ..jobs import background\n"
                "        return background\n"
                "queue = Queue()"
            ),
        },
        {
            "mail.py": f"from .namespace.nested.api import background\n@background\n{FUNCTION}",
            "namespace/nested/api.py": WRAPPER,
        },
    ],
    ids=["imported", "attribute", "called", "method", "namespace"],
)
def test_a_module_that_uses_the_projects_own_decorator_is_imported(store, write_package, sources):
    assert "task" not in sources["mail.py"]
    enqueue_by_task_name(f"{write_package({'jobs.py': WRAPPER, **sources})}.mail.send")
    assert [job.result(0) for job in drain()] == ["sent"]


@pytest.mark.parametrize(
    "source",
    [
        FUNCTION,
        f'"""A maintenance task."""\n{FUNCTION}send()',
        f"import functools\n@functools.cache\n{FUNCTION}",
        f"from django.db import transaction\nfrom .jobs import background\n@transaction.atomic\n{FUNCTION}",
        f"from tests.testapp.tasks import echo\n{FUNCTION}echo.enqueue(1)",
        f"from .mail import cycle\n@cycle\n{FUNCTION}",
    ],
    ids=["plain", "comment", "decorated", "unused", "enqueues", "cycle"],
)
def test_a_stored_name_imports_neither_another_module_nor_its_package(store, write_package, source):
    package = write_package({"jobs.py": WRAPPER, "mail.py": source})
    jobs = [
        enqueue_by_task_name(f"{package}.mail.send"),
        enqueue_by_task_name(f"{package}.mail.Class.send"),
        enqueue_by_task_name("custom", options=f'{{"module":"{package}.mail"}}'),
    ]
    drain()
    assert {get_job(job.id).state for job in jobs} == {"scheduled"}
    assert package not in sys.modules


SCRIPT = """
import django
django.setup()
from django_eddyq import InvalidTask, Workers, enqueue_many, task

@task
def double(number):
    return 2 * number

@task(name="billing.charge")
def charge(order):
    pass

for enqueue in (lambda: double.enqueue(1), lambda: enqueue_many([double.prepare(1)])):
    try:
        enqueue()
    except InvalidTask as error:
        print(error)
print("memory:", double.using(queue_name="local").enqueue(2).result(30))
with Workers(["default"]):
    print("in process:", double.enqueue(3).result(30))
charge.enqueue(7)
"""


@pytest.mark.parametrize("command", [["-c"], ["manage.py", "shell", "-c"]], ids=["script", "shell"])
def test_a_task_that_workers_cannot_import_is_refused_unless_this_process_runs_it(workers, command):
    process = workers.start_python(*command, SCRIPT, eddyq={"QUEUES": {"local": {"STORE": "memory"}}})
    assert process.wait() == 0, process.format_report()
    assert process.output.count("no worker can import it") == 2
    assert "memory: 4" in process.output and "in process: 6" in process.output
    assert [job.task_name for job in enqueued()] == ["billing.charge"]
