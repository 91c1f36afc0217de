"""Temporary servers, started from the installed binaries. Needs only the standard library."""

import os
import signal
import socket
import subprocess
from pathlib import Path

from tests.support.daemon import Daemon, MissingBinary, find_binary

__all__ = ["MariaDB", "MissingBinary", "MySQL", "PgBouncer", "Postgres", "create_mariadb_or_mysql"]


def _find_postgres_directory():
    # Debian and Red Hat keep the server's programs off PATH, in one directory per version.
    versions = [*Path("/usr/lib/postgresql").glob("*/bin"), *Path("/usr").glob("pgsql-*/bin")]
    return find_binary("postgres", sorted(versions, reverse=True)).resolve().parent


class Postgres(Daemon):
    """A PostgreSQL cluster with trust authentication.

    By default it skips fsync, so commits survive a crash of the server but not of the machine. ``durable=True`` keeps
    the stock settings. ``settings`` adds server parameters.
    """

    user = "eddyq"
    stop_signal = signal.SIGINT  # "fast" shutdown
    crash_signal = signal.SIGQUIT  # "immediate" shutdown: the next start runs crash recovery

    def __init__(self, *, durable=False, settings=None):
        self.binaries = _find_postgres_directory()
        super().__init__()
        fast = {"fsync": "off", "full_page_writes": "off", "max_connections": 300, "shared_buffers": "64MB"}
        self.settings = {**({} if durable else fast), **(settings or {})}

    def prepare(self):
        options = ["--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync", f"--username={self.user}"]
        self.run(self.binaries / "initdb", *options, "data")

    def build_command(self):
        settings = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": "", **self.settings}
        return [self.binaries / "postgres", "-D", "data", *(f"--{key}={value}" for key, value in settings.items())]

    def is_ready(self):
        command = [self.binaries / "pg_isready", "--quiet", f"--dbname={self.get_url('postgres')}"]
        return subprocess.run(command, check=False).returncode == 0

    def get_url(self, name):
        return f"postgresql://{self.user}@{self.host}:{self.port}/{name}"

    def run_sql(self, statement, database="postgres"):
        """Run a statement in a session of its own, and return what ``psql`` prints."""
        options = ["--no-psqlrc", "--no-align", "--tuples-only", f"--dbname={self.get_url(database)}"]
        return self.run(self.binaries / "psql", *options, f"--command={statement}").strip()

    def create_database(self, name, *, template="template1"):
        """Create a database and return its URL."""
        self.run_sql(f'CREATE DATABASE "{name}" TEMPLATE "{template}"')
        return self.get_url(name)

    def drop_database(self, name):
        self.run_sql(f'DROP DATABASE IF EXISTS "{name}" WITH (FORCE)')


class PgBouncer(Daemon):
    """PgBouncer in transaction mode, in front of every database of ``postgres``."""

    crash_signal = stop_signal = signal.SIGKILL

    def __init__(self, postgres, *, pool_size=5):
        self.binary = find_binary("pgbouncer")
        super().__init__()
        self.postgres = postgres
        self.user = postgres.user
        self.pool_size = pool_size

    def prepare(self):
        files = {
            "users.txt": [f'"{self.user}" ""'],
            "pgbouncer.ini": [
                "[databases]",
                f"* = host={self.postgres.host} port={self.postgres.port}",
                "[pgbouncer]",
                f"listen_addr = {self.host}",
                f"listen_port = {self.port}",
                "unix_socket_dir =",
                "auth_type = trust",
                "auth_file = users.txt",
                "pool_mode = transaction",
                f"default_pool_size = {self.pool_size}",
                "max_client_conn = 300",
                # Hands out a different session each time, which exposes any reliance on session state.
                "server_round_robin = 1",
            ],
        }
        for name, lines in files.items():
            (self.directory / name).write_text("\n".join(lines) + "\n")
            (self.directory / name).chmod(0o644)

    def build_command(self):
        return [self.binary, "pgbouncer.ini"]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0

    def get_url(self, name):
        return f"postgresql://{self.user}@{self.host}:{self.port}/{name}"


class _InnoDBServer(Daemon):
    """A server without passwords. Commits survive a crash of the server but not of the machine."""

    user = "root"
    _options = (
        "--innodb-buffer-pool-size=32M",
        # Every test creates its tables anew, and these make that cheap.
        "--innodb-file-per-table=0",
        "--innodb-flush-method=nosync",
        "--innodb-flush-log-at-trx-commit=2",
        "--innodb-stats-persistent=0",
    )

    def _get_common_options(self):
        return ["--no-defaults", f"--datadir={self.directory}/data", f"--tmpdir={self.directory}", *self._options]

    def build_command(self):
        address = [f"--bind-address={self.host}", f"--port={self.port}", f"--socket={self.directory}/socket"]
        return [
            self.binary,
            *self._get_common_options(),
            *address,
            "--max-connections=300",
            "--character-set-server=utf8mb4",
        ]

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.host, self.port)) == 0 and bool(probe.recv(1))

    def get_url(self, name):
        return f"mysql://{self.user}@{self.host}:{self.port}/{name}"


class MariaDB(_InnoDBServer):
    _options = (*_InnoDBServer._options, "--skip-name-resolve", "--innodb-log-file-size=32M", "--debug-no-sync")

    def __init__(self):
        self.binary = find_binary("mariadbd")
        self.installer = find_binary("mariadb-install-db")
        super().__init__()

    def prepare(self):
        self.run(
            self.installer, *self._get_common_options(), "--auth-root-authentication-method=normal", "--skip-test-db"
        )

    def build_command(self):
        return [*super().build_command(), "--skip-grant-tables"]


class MySQL(_InnoDBServer):
    _options = (*_InnoDBServer._options, "--skip-log-bin", "--innodb-doublewrite=OFF", "--loose-mysqlx=OFF")

    def __init__(self):
        self.binary = find_binary(os.environ["EDDYQ_TEST_MYSQL_SERVER"])
        super().__init__()

    def prepare(self):
        self.run(self.binary, *self._get_common_options(), "--initialize-insecure")


def create_mariadb_or_mysql():
    """The server of the "mariadb" store. EDDYQ_TEST_MYSQL_SERVER names a mysqld to take MariaDB's place."""
    return MySQL() if os.environ.get("EDDYQ_TEST_MYSQL_SERVER") else MariaDB()
