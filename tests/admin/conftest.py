import itertools

import pytest
from django.test import Client
from django.test.testcases import LiveServerThread
from django.utils import translation

from tests.admin.client import ADMIN_ROOT, AdminClient
from tests.admin.site import SETTINGS
from tests.support.browser import page  # noqa: F401
from tests.support.databases import PostgresDatabases, SqliteDatabases


@pytest.fixture(autouse=True)
def admin_installed(settings):
    for name, value in SETTINGS.items():
        setattr(settings, name, value)
    from django.contrib.contenttypes.models import ContentType

    ContentType.objects.clear_cache()
    yield
    # LocaleMiddleware leaves the last request's language active in this thread.
    translation.deactivate()


# These tests copy their databases from templates of their own, which have the admin's tables too.
@pytest.fixture(scope="session")
def sqlite_databases(tmp_path_factory):
    return SqliteDatabases(tmp_path_factory.mktemp("admin"))


@pytest.fixture(scope="session")
def postgres_databases(postgres_server):
    databases = PostgresDatabases(postgres_server)
    databases._numbers = itertools.count(1_000_000)
    return databases


@pytest.fixture
def log_in_staff(store):
    """``log_in_staff("view_job")`` returns the client of a new staff user who has only those permissions."""
    from django.contrib.auth.models import Permission, User

    def log_in(*permissions, superuser=False, **client_options):
        user = User.objects.create(username=f"user{User.objects.count()}", is_staff=True, is_superuser=superuser)
        user.user_permissions.set([Permission.objects.get(codename=codename) for codename in permissions])
        staff_client = AdminClient(Client(**client_options))
        staff_client.client.force_login(user)
        return staff_client

    return log_in


@pytest.fixture
def superuser(log_in_staff):
    return log_in_staff(superuser=True)


@pytest.fixture
def server_url(store):
    from django.contrib.staticfiles.handlers import StaticFilesHandler

    thread = LiveServerThread("127.0.0.1", StaticFilesHandler)
    thread.start()
    thread.is_ready.wait()
    yield f"http://127.0.0.1:{thread.port}"
    thread.terminate()


@pytest.fixture
def open_page(server_url, superuser, page):  # noqa: F811
    """Opens an admin page as a superuser. Any error in the console, a CSP violation included, fails the test."""
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.context.add_cookies(
        [{"name": "sessionid", "value": superuser.client.cookies["sessionid"].value, "url": server_url}]
    )
    yield lambda path: page.goto(f"{server_url}{ADMIN_ROOT}{path}")
    page.close()
    assert not errors
