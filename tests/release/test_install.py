"""Each way of installing gives the whole package, and the README's quick start works on it."""

import pytest

from tests.docs.pages import README
from tests.release.installation import SETTINGS
from tests.support.processes import REPOSITORY_ROOT

IN_DATABASE = "from django_eddyq.models import Job; print(Job.objects.count())"
OPEN_THE_ADMIN = """
from django.contrib.auth.models import User
from django.test import Client
from django.utils.html import strip_tags

browser = Client(headers={"host": "localhost"})
browser.force_login(User.objects.create_superuser("owner"))
print(strip_tags(browser.get("/admin/django_eddyq/job/", follow=True).text))
"""


def list_files(package):
    files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package) for path in files}


def follow_quick_start(project):
    """Returns how many jobs that left in the database."""
    *setup, serve = README.manage_commands
    project.add_quick_start_files()
    for arguments in setup:
        project.manage(*arguments)
    with project.serving(*serve):
        output = project.shell("\n".join([*(block.code for block in README.python if not block.file), IN_DATABASE]))
    assert "mysite.tasks.greet" in project.shell(OPEN_THE_ADMIN)
    greeting, count = output.splitlines()
    assert greeting == "Hello, world"
    return int(count)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("django", ["5.2", "6.1"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_quick_start_runs_on_an_installed_package(
    sources, source, django, environment, new_database, redis_server, tmp_path
):
    environment.install(f"django-eddyq @ {sources[source]}", f"django=={django}.*")
    assert list_files(environment.packages / "django_eddyq") == list_files(REPOSITORY_ROOT / "django_eddyq")
    extras = ("psycopg", "redis", "prometheus_client", "opentelemetry")
    assert [name for name in extras if (environment.packages / name).exists()] == []
    assert follow_quick_start(environment.start_project(tmp_path / "sqlite")) == 1

    environment.install(f"django-eddyq[postgres,redis,prometheus,opentelemetry] @ {sources[source]}")
    assert [name for name in extras if not (environment.packages / name).exists()] == []
    on_postgres = environment.start_project(tmp_path / "postgres")
    on_postgres.use_postgres(new_database())
    assert follow_quick_start(on_postgres) == 1

    on_redis = environment.start_project(tmp_path / "redis")
    on_redis.use_postgres(new_database())
    on_redis.append(
        SETTINGS, f"EDDYQ = { {'STORES': {'hot': {'URL': redis_server.get_url()}}, 'DEFAULT_STORE': 'hot'} }"
    )
    assert follow_quick_start(on_redis) == 0
