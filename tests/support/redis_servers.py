"""Temporary Redis servers. EDDYQ_TEST_REDIS_SERVER names another binary, such as valkey-server."""

import os
import shutil
import signal
from contextlib import contextmanager

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.daemon import Daemon, find_binary, find_free_port
from tests.support.waiting import wait_until


class Redis(Daemon):
    """By default it keeps nothing, so a restart empties it. ``durable=True`` syncs an append-only file at every write.

    ``acl`` is the rules of a user, whom ``get_url`` then names. ``settings`` adds directives.
    """

    user, password = "app", "s3cret-word"

    def __init__(self, *, durable=False, maxmemory=None, acl=None, tls=False, settings=None):
        self.binary = find_binary(os.environ.get("EDDYQ_TEST_REDIS_SERVER") or "redis-server")
        self.openssl = find_binary("openssl") if tls else None
        super().__init__()
        self.acl = acl
        self.durable = durable
        self.tls_port = find_free_port() if tls else None
        self.settings = {"bind": self.host, "port": self.port, **self.get_default_settings(), **(settings or {})}
        if durable:
            self.settings |= {"appendonly": "yes", "appendfsync": "always"}
        if maxmemory:
            self.settings["maxmemory"] = maxmemory
        if acl:
            self.settings["user"] = f"{self.user} on >{self.password} {acl}"
        if tls:
            files = {"tls-cert-file": "cert.pem", "tls-key-file": "key.pem"}
            self.settings |= {"tls-port": self.tls_port, "tls-auth-clients": "no", **files}
        # For the test's own commands: unrestricted, and never over TLS.
        self.client = redis.Redis(self.host, self.port, decode_responses=True, protocol=2, retry=Retry(NoBackoff(), 0))

    def get_default_settings(self):
        # health() reports a server without an append-only file.
        return {"save": '""', "appendonly": "yes", "appendfsync": "no", "repl-diskless-sync-delay": 0}

    def prepare(self):
        config = self.directory / "redis.conf"
        self.run("touch", config)  # As the server's account, because Sentinel rewrites it.
        config.write_text("".join(f"{key} {value}\n" for key, value in self.settings.items()))
        if self.openssl:
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key.pem"]
            subject = ["-subj", "/CN=tests", "-addext", f"subjectAltName=IP:{self.host}"]
            self.run(self.openssl, "req", "-x509", *key, *subject, "-out", "cert.pem")

    def build_command(self):
        return [self.binary, "redis.conf"]

    def is_ready(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def stop(self, *, crash=False):
        self.client.connection_pool.disconnect()
        super().stop(crash=crash)
        if self.directory and not self.durable:
            self._delete_append_only_files()

    def _delete_append_only_files(self):
        shutil.rmtree(self.directory / "appendonlydir", ignore_errors=True)

    def get_url(self, *, port=None):
        login = f"{self.user}:{self.password}@" if self.acl else ""
        if self.tls_port:
            return f"rediss://{login}{self.host}:{port or self.tls_port}/0?ssl_ca_certs={self.directory}/cert.pem"
        return f"redis://{login}{self.host}:{port or self.port}/0"

    @contextmanager
    def discard_writes(self):
        """Crash a durable server at the end of the block, and restart it without the writes made in the block."""
        self.client.config_set("auto-aof-rewrite-percentage", 0)  # Until the restart.
        wait_until(lambda: not self.client.info("persistence")["aof_rewrite_in_progress"], message="the AOF rewrite")
        path = max(self.directory.glob("appendonlydir/*.incr.aof"), key=lambda path: int(path.name.split(".")[2]))
        size = path.stat().st_size
        yield
        self.stop(crash=True)
        os.truncate(path, size)
        self.start()

    def restart_empty(self):
        """Crash a durable server, and restart it with no data."""
        self.stop(crash=True)
        self._delete_append_only_files()
        self.start()

    def reset(self):
        """Running and empty, whatever the last test did."""
        self.start()
        self.send_signal(signal.SIGCONT)
        self.client.flushall()


class Sentinel(Redis):
    service = "main"

    def __init__(self, primary):
        watch = {"monitor": f"{primary.host} {primary.port} 1", "down-after-milliseconds": 1000}
        watch["failover-timeout"] = 3000
        super().__init__(settings={f"sentinel {key} {self.service}": value for key, value in watch.items()})

    def get_default_settings(self):
        return {}

    def build_command(self):
        return [*super().build_command(), "--sentinel"]


class ClusterNode(Redis):
    def get_default_settings(self):
        return {**super().get_default_settings(), "cluster-enabled": "yes", "cluster-port": find_free_port()}
