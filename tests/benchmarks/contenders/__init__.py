"""One module per contender, imported only in that contender's own processes.

A module holds:

- `SPEC`, a literal dict of `Contender`'s fields. It is read without importing the module, whose imports exist only in
  the contender's environment.
- Handlers that call `ledger.record(number)`, one for each kind in `SPEC["kinds"]`.
- `enqueue(kind, number, text)` and `enqueue_bulk(kind, numbers, text)`.
- `install()`, if it has a schema that Django's `migrate` does not create.
- `async def connect()`, if its client is asynchronous. The three functions above then return awaitables.
"""

import ast
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Contender:
    name: str
    store: str  # a module of `stores`
    worker: list[str]  # a management command if `django` is set, otherwise arguments to python
    unfinished: str  # a cheap store query, true while any job is ready or running
    succeeded: str | None = None  # a store query that counts successes, where history is kept
    requirements: list[str] = field(default_factory=list)  # none for eddyq, which runs from the checkout
    django: dict[str, Any] | None = None  # settings on top of the minimal project's
    conn_max_age: int | None = 0
    kinds: tuple[str, ...] = ("def", "async")
    pickup_kind: str = "def"
    backlog: int = 20_000  # jobs in a drain
    analysed: bool = True  # false if it drains more quickly without statistics

    @property
    def is_peer(self) -> bool:
        return bool(self.requirements)

    @property
    def database(self) -> str:
        return "postgres" if self.store == "redis" else self.store

    @property
    def stores(self) -> list[str]:
        """A Django project has a database wherever its jobs are. It is last: migrating needs all the settings."""
        return list(dict.fromkeys([self.store, self.database] if self.django else [self.store]))

    @property
    def module(self) -> str:
        return f"{__name__}.{self.name.replace('-', '_')}"


def names() -> list[str]:
    return sorted(path.stem.replace("_", "-") for path in Path(__file__).parent.glob("[!_]*.py"))


def load(name: str) -> Contender:
    path = Path(__file__).with_name(f"{name.replace('-', '_')}.py")
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "SPEC":
            return Contender(name, **ast.literal_eval(node.value))
    raise LookupError(f"{path} defines no SPEC.")
