import json
import os
from importlib import import_module
from urllib.parse import urlsplit

from tests.benchmarks import contenders

CONTENDER = contenders.load(os.environ["BENCH_CONTENDER"])
_own = CONTENDER.django or {}
_database = urlsplit(os.environ["BENCH_DATABASE_URL"])
globals().update(_own)

DEBUG = False
SECRET_KEY = "benchmark"
INSTALLED_APPS = ["django.contrib.contenttypes", *_own.get("INSTALLED_APPS", []), "tests.benchmarks.project"]
DATABASES = {
    "default": {
        "ENGINE": f"django.db.backends.{_database.scheme}",
        "HOST": _database.hostname,
        "PORT": _database.port,
        "USER": _database.username,
        "PASSWORD": _database.password or "",
        "NAME": _database.path.removeprefix("/"),
        "CONN_MAX_AGE": 0 if os.environ.get("BENCH_KIND") == "orm" else CONTENDER.conn_max_age,
    }
}
if _database.scheme == "mysql":
    import_module("tests.settings")  # Which lets PyMySQL replace mysqlclient.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"django": {"level": "WARNING"}},
}
globals().update(json.loads(os.environ["BENCH_SETTINGS"]))
if CONTENDER.store == "redis":
    globals()["EDDYQ"] |= {"STORES": {"hot": {"URL": os.environ["BENCH_URL"]}}, "DEFAULT_STORE": "hot"}
