"""One process's clients of one namespace. It sends the calls of Lua operations, and loads the library when needed."""

import math
import os
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import batched
from typing import Any

import redis
from redis.connection import parse_url
from redis.exceptions import ClusterError, OutOfMemoryError

from django_eddyq.conf.stores import RedisConfig
from django_eddyq.stores.batching import BATCH_SIZE
from django_eddyq.stores.redis import namespaces
from django_eddyq.stores.redis.clients import CLIENT_ERRORS, create_client, translate_error
from django_eddyq.stores.redis.library import build_script, get_library
from django_eddyq.stores.redis.ownership import NamespaceOwnership
from django_eddyq.stores.redis.pinned_connection import PinnedConnection

MAX_RESEND_JITTER_SECONDS = 0.02


class Session:
    def __init__(self, store_name: str, config: RedisConfig) -> None:
        self.pid = os.getpid()
        self.store_name = store_name
        self._config = config
        test_suffix = namespaces.get_test_suffix()
        self.is_test = bool(test_suffix)
        self.prefix = f"{{{config.namespace}{test_suffix}}}:"  # A hash tag, so all keys are in one cluster slot.
        # Channels are shared by all database numbers.
        database_number = parse_url(config.url).get("db", 0)
        self.channel_prefix = f"{self.prefix}db{database_number}:" if database_number else self.prefix
        keys = [self.prefix, self.channel_prefix] if database_number else [self.prefix]
        if config.cluster:
            # No declared key exists. While the slot migrates, a call with one such key would run on the target node,
            # which has only some of the data. With two different ones, that node answers TRYAGAIN instead.
            keys = [self.prefix, self.channel_prefix, f"{self.prefix}slot"]
        self._key_arguments = str(len(keys)), *keys
        self.ownership = NamespaceOwnership(store_name, self.prefix, self.call)
        if self.is_test:
            self.ownership.valid_until = math.inf
            namespaces.register_cleanup(store_name, self.prefix, self._clear_namespace)

    @cached_property
    def client(self) -> Any:
        # Created on first use, because a cluster client connects in its constructor.
        return create_client(self._config)

    @cached_property
    def subscription_client(self) -> Any:
        # A subscription keeps its connection, so on the shared pool enough of them would block every enqueue.
        return create_client(self._config, is_pool_bounded=False)

    @cached_property
    def _send_command(self) -> Callable[[tuple[Any, ...], bool], Any]:
        return self._send_to_cluster if self._config.cluster else PinnedConnection(self.client).send_command

    def _send_to_cluster(self, command: tuple[Any, ...], may_resend: bool) -> Any:
        timeout = self._config.response_timeout
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self.client.execute_command(*command)
            except ClusterError as error:
                # The client gives up after a few redirections and TRYAGAIN replies. None of those ran the command.
                if "TTL exhausted" not in str(error):
                    raise
                if time.monotonic() >= deadline:
                    raise ClusterError(
                        f"The slot of {self.prefix} is still migrating after RESPONSE_TIMEOUT={timeout:g} s."
                    ) from None

    def call(self, operation: str, *args: Any, resend: bool = True) -> Any:
        """Run the Lua `operation`, whose `args` start with the clock argument. `resend` is as for `RedisStore.call`."""
        try:
            try:
                return self._call_once(operation, args, may_resend=resend)
            except redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError:
                if not resend:
                    raise
                time.sleep(random.uniform(0, MAX_RESEND_JITTER_SECONDS))
                return self._call_once(operation, args, may_resend=False)
        except CLIENT_ERRORS as error:
            raise translate_error(self.store_name, error) from error

    def _call_once(self, operation: str, args: tuple[Any, ...], *, may_resend: bool) -> Any:
        library_name, library_source = get_library()
        command = "FCALL", f"{library_name}_{operation}", *self._key_arguments, *args
        try:
            return self._send_command(command, may_resend)
        except redis.ResponseError as error:
            if "unknown command" in str(error):
                raise redis.ResponseError("This server has no Redis Functions. Use Redis 7+ or Valkey.") from None
            if "Function not found" not in str(error):
                raise
        try:
            self.client.function_load(library_source, replace=True)
        except OutOfMemoryError:
            # A full server loads no library, yet workers must be able to drain and prune it.
            command = "EVAL", build_script(operation), *self._key_arguments, operation, *args
        return self._send_command(command, may_resend)

    def _clear_namespace(self) -> None:
        escaped_prefix = re.sub(r"[][*?\\]", r"\\\g<0>", self.prefix)
        with suppress(*CLIENT_ERRORS):
            all_keys = self.client.scan_iter(match=f"{escaped_prefix}*", count=BATCH_SIZE)
            for keys in batched(all_keys, BATCH_SIZE, strict=False):
                self.client.unlink(*keys)
