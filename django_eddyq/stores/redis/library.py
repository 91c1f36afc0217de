"""Joins the Lua files into one library. Its name is a hash of its source, so two releases can run side by side."""

from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple, Protocol

# The files of lua/shared/ in load order. Each can use the locals of those before it.
SHARED_MODULES = (
    "keys",
    "context",
    "job_format_v1",
    "job_storage",
    "outbox_tracking",
    "parent_tracking",
    "partitions",
    "job_indexes",
    "transitions",
    "fencing",
    "limiters",
    "dependencies",
    "batch_completion",
    "registration",
)

# The operations that a server at maxmemory must refuse even when they run as a script.
MEMORY_CHECKED_OPERATIONS = ("enqueue", "check_memory")


class OperationCaller(Protocol):
    """The signature of `RedisStore.call`."""

    def __call__(self, operation: str, *args: Any, resend: bool = True) -> Any: ...


class Library(NamedTuple):
    name: str
    source: str


@cache
def _read_source() -> str:
    lua_directory = files(__package__).joinpath("lua")
    parts = [lua_directory.joinpath("shared", f"{name}.lua").read_text() for name in SHARED_MODULES]
    for file in sorted(lua_directory.joinpath("operations").iterdir(), key=lambda file: file.name):
        if file.name.endswith(".lua"):
            # The block keeps the file's locals private, so these files may load in any order.
            parts.append(f"do\n{file.read_text()}end\n")
    return "\n".join(parts)


@cache
def get_library() -> Library:
    """Return the library for FUNCTION LOAD. It registers each operation as `<library name>_<operation>`."""
    source = _read_source()
    name = f"eddyq_{sha256(source.encode()).hexdigest()[:12]}"
    return Library(name, f"#!lua name={name}\nlocal LIBRARY, SCRIPT_OPERATION = '{name}', nil\n{source}")


def build_script(operation: str) -> str:
    """Return a script for EVAL, which a server at maxmemory accepts. Its first argument must be `operation`."""
    # Redis caches each distinct script, so one text serves all operations that may run on a full server.
    flags = "" if operation in MEMORY_CHECKED_OPERATIONS else " flags=allow-oom"
    header = f"#!lua{flags}\nlocal LIBRARY, SCRIPT_OPERATION = nil, table.remove(ARGV, 1)"
    return f"{header}\n{_read_source()}\nreturn operations[SCRIPT_OPERATION](KEYS, ARGV)"
