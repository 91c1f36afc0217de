"""What INFO says about a Redis server's memory and persistence."""

from typing import NamedTuple

from django_eddyq.stores.redis.library import OperationCaller


class ServerInfo(NamedTuple):
    """The defaults apply to an account that may not run INFO."""

    # The used fraction of maxmemory or, without one, of half the host's memory, which leaves the rest for a fork.
    memory_fraction: float = 0
    eviction_policy: str = ""
    has_append_only_file: bool | None = None


def read_server_info(call: OperationCaller) -> ServerInfo:
    lines = call("read_server_info").decode(errors="replace").splitlines()
    fields = dict(line.split(":", 1) for line in lines if ":" in line)
    used_bytes = int(fields.get("used_memory", 0)) - int(fields.get("mem_not_counted_for_evict", 0))
    limit_bytes = int(fields.get("maxmemory", 0)) or int(fields.get("total_system_memory", 0)) / 2
    return ServerInfo(
        memory_fraction=used_bytes / limit_bytes if limit_bytes else 0,
        eviction_policy=fields.get("maxmemory_policy", ""),
        has_append_only_file=fields["aof_enabled"] == "1" if "aof_enabled" in fields else None,
    )
