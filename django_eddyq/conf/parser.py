"""Parses nested settings dicts, collecting every problem instead of stopping at the first."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from django_eddyq.domain import values

ValueParser = Callable[[Any, str], Any]
"""Parses a value, given its path, such as `EDDYQ["LEASE"]`. Raises ValueError with a full sentence."""


class SettingsProblem(NamedTuple):
    """An invalid setting, in the form of a system check message."""

    id: str  # The check's id, such as "django_eddyq.E002".
    message: str
    hint: str = ""


class SettingsParser:
    """Parses dicts, and appends to `problems` for each entry that it has to omit."""

    def __init__(self) -> None:
        self.problems: list[SettingsProblem] = []

    def report_invalid_value(self, message: str, hint: str = "") -> None:
        self.problems.append(SettingsProblem("django_eddyq.E002", message, hint))

    def parse_section(self, raw: Any, path: str, parsers: Mapping[str, ValueParser]) -> dict[str, Any]:
        """Return the valid entries of the dict `raw` by lower-case key. None and "" mean "not set".

        `parsers` has the parser of each allowed key, in upper case.
        """
        parsed: dict[str, Any] = {}
        for raw_key, value in self._list_items(raw, path):
            key = str(raw_key).strip().upper()
            if key not in parsers:
                message = f"{path} has an unknown key {values.abbreviate_repr(raw_key)}."
                suggestion = values.format_suggestion(raw_key, parsers)
                self.problems.append(SettingsProblem("django_eddyq.E001", message, suggestion))
            elif key.lower() in parsed:
                self.report_invalid_value(f"{path} sets {key} twice.", "Remove one of them.")
            elif value is not None and value != "":
                try:
                    parsed[key.lower()] = parsers[key](value, f'{path}["{key}"]')
                except ValueError as error:
                    self.report_invalid_value(str(error))
        return parsed

    def build_mapping_parser(self, parse_value: ValueParser) -> ValueParser:
        """Return a parser for a dict whose keys are user-defined names, such as those of queues."""

        def parse_mapping(raw: Any, path: str) -> dict[str, Any]:
            parsed = {}
            for raw_key, value in self._list_items(raw, path):
                try:
                    key = parse_stripped_name(raw_key, f"A name in {path}")
                    if key in parsed:
                        self.report_invalid_value(f"{path} sets {key!r} twice.", "Remove one of them.")
                    parsed[key] = parse_value(value, f'{path}["{key}"]')
                except ValueError as error:
                    self.report_invalid_value(str(error))
            return parsed

        return parse_mapping

    def _list_items(self, raw: Any, path: str) -> list[tuple[Any, Any]]:
        if raw is not None and not isinstance(raw, Mapping):
            self.report_invalid_value(f"{path} must be a dict, not {values.abbreviate_repr(raw)}.")
            return []
        return list((raw or {}).items())


def parse_stripped_name(value: Any, path: str) -> str:
    return values.parse_name(value.strip() if isinstance(value, str) else value, path)


def parse_name_list(value: Any, path: str) -> tuple[str, ...]:
    """Accept a list of names, or one comma-separated string."""
    items = [part for part in value.split(",") if part.strip()] if isinstance(value, str) else value
    return tuple(parse_stripped_name(item, path) for item in values.parse_names(items, path, max_count=10_000))
