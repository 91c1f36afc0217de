"""Settings for the test run and for the processes that it starts."""

import os
import pickle
from importlib.util import find_spec
from pathlib import Path

# mysqlclient needs a compiler, so the test extra brings PyMySQL. Either will do.
if not find_spec("MySQLdb") and find_spec("pymysql"):
    import pymysql

    pymysql.version_info = (2, 2, 1, "final", 0)  # The mysqlclient that Django asks for.
    pymysql.install_as_MySQLdb()

SECRET_KEY = "tests"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["django_eddyq", "tests.testapp"]

# For plain ``django_db`` tests. The ``store`` fixture points "default" at a database that processes can share.
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}

TASKS = {"default": {"BACKEND": "django_eddyq.TaskBackend"}}
EDDYQ = {}

# A process that a test started takes on that test's settings: see tests/support/overrides.py.
if _path := os.environ.get("EDDYQ_TEST_SETTINGS"):
    _changed, _deleted = pickle.loads(Path(_path).read_bytes())
    globals().update(_changed)
    for _name in _deleted:
        globals().pop(_name, None)
