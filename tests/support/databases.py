"""New databases, copied from a template that is migrated once. Nothing a test does can reach the next one."""

import itertools
import shutil
from contextlib import closing, contextmanager, suppress
from functools import cached_property

from django.core.management import call_command
from django.test import override_settings

from tests.support.connections import use_databases


class Databases:
    """Subclasses implement ``get_settings``, ``get_url``, ``drop`` and ``_create``, each for a database's name."""

    server = None

    def __init__(self):
        self._numbers = itertools.count()

    def create(self, *, migrated=True):
        name = f"test_{next(self._numbers)}"
        self._create(name, self._template if migrated else None)
        return name

    @cached_property
    def _template(self):
        name = self.create(migrated=False)
        with use_databases({"default": self.get_settings(name)}), override_settings(DATABASE_ROUTERS=[]):
            call_command("migrate", run_syncdb=True, verbosity=0)
        return name


class SqliteDatabases(Databases):
    def __init__(self, directory):
        super().__init__()
        self.directory = directory

    def get_settings(self, name):
        # No OPTIONS: the queue has to work with what startproject writes.
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self._get_path(name))}

    def get_url(self, name):
        return f"sqlite:///{self._get_path(name)}"

    def drop(self, name):
        for path in self.directory.glob(f"{name}.sqlite3*"):
            path.unlink(missing_ok=True)

    def _create(self, name, template):
        if template:
            shutil.copy(self._get_path(template), self._get_path(name))

    def _get_path(self, name):
        return self.directory / f"{name}.sqlite3"


class PostgresDatabases(Databases):
    def __init__(self, server, options=None):
        super().__init__()
        self.server = server
        self.options = options or {}

    def get_settings(self, name):
        return {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": name,
            "USER": self.server.user,
            "HOST": self.server.host,
            "PORT": self.server.port,
            "OPTIONS": dict(self.options),
        }

    def get_url(self, name):
        return self.server.get_url(name)

    def drop(self, name):
        self.server.start()  # The test may have left it stopped.
        self._execute(f'DROP DATABASE "{name}" WITH (FORCE)')

    def _create(self, name, template):
        self._execute(f'CREATE DATABASE "{name}" TEMPLATE "{template or "template1"}"')

    def _execute(self, statement):
        import psycopg

        with psycopg.connect(self.server.get_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)


class MariaDBDatabases(Databases):
    def __init__(self, server, options=None):
        super().__init__()
        self.server = server
        self.options = options or {}

    def get_settings(self, name):
        return {
            "ENGINE": "django.db.backends.mysql",
            "NAME": name,
            "USER": self.server.user,
            "HOST": self.server.host,
            "PORT": self.server.port,
            "OPTIONS": dict(self.options),
        }

    def get_url(self, name):
        return self.server.get_url(name)

    def drop(self, name):
        self.server.start()  # The test may have left it stopped.
        with self._open_cursor() as cursor:
            # A session left in a transaction would block the drop.
            cursor.execute("SELECT id FROM information_schema.processlist WHERE db = %s", [name])
            for (session,) in cursor.fetchall():
                with suppress(cursor.connection.OperationalError):
                    cursor.execute(f"KILL {session}")
            cursor.execute(f"DROP DATABASE {name}")

    def _create(self, name, template):
        with self._open_cursor() as cursor:
            cursor.execute(f"CREATE DATABASE {name}")
            if not template:
                return
            cursor.execute(f"USE {name}")
            cursor.execute("SET foreign_key_checks = 0")
            for statement in self._copy_statements:
                cursor.execute(statement)

    @cached_property
    def _copy_statements(self):
        statements, template = [], self._template
        with self._open_cursor() as cursor:
            cursor.execute(f"SHOW TABLES FROM {template}")
            for (table,) in cursor.fetchall():
                # Not CREATE TABLE LIKE, which leaves out foreign keys.
                cursor.execute(f"SHOW CREATE TABLE {template}.{table}")
                statements.append(cursor.fetchone()[1])
                if cursor.execute(f"SELECT 1 FROM {template}.{table} LIMIT 1"):
                    statements.append(f"INSERT INTO {table} SELECT * FROM {template}.{table}")
        return statements

    @contextmanager
    def _open_cursor(self):
        import MySQLdb

        server = self.server
        with closing(MySQLdb.connect(host=server.host, port=server.port, user=server.user, autocommit=True)) as session:
            yield session.cursor()
