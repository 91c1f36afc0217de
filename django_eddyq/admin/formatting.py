"""Formats arguments and results as text, truncated to a size that a page can display."""

from itertools import chain, islice, repeat
from pprint import pformat
from typing import Any

from django_eddyq.domain.values import sanitize_text

MAX_VALUE_LENGTH = 20_000
MAX_ARGUMENT_COUNT = 100


def format_value(value: Any) -> str:
    text = repr(value)
    # pformat takes several seconds for a megabyte.
    if len(text) <= MAX_VALUE_LENGTH:
        text = pformat(value, width=90, sort_dicts=False, compact=True)
    return sanitize_text(text, MAX_VALUE_LENGTH, keep="\n")


def format_call(args: list[Any], kwargs: dict[str, Any], names: list[str]) -> str:
    """Return one "name = value" line per argument. `names` has the names of the first `args`."""
    named_args = zip(chain(names, repeat("")), args, strict=False)
    arguments = chain(named_args, kwargs.items())
    lines = [
        f"{sanitize_text(name, 100)} = {format_value(value)}" if name else format_value(value)
        for name, value in islice(arguments, MAX_ARGUMENT_COUNT)
    ]
    if len(args) + len(kwargs) > MAX_ARGUMENT_COUNT:
        lines.append("…")
    return sanitize_text("\n".join(lines), 2 * MAX_VALUE_LENGTH, keep="\n")
