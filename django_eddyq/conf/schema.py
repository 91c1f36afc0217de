"""The keys of each section of the EDDYQ setting, and the parser that builds a Config from them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from django.utils.module_loading import import_string

from django_eddyq.conf import value_parsers
from django_eddyq.conf.config import Config, HealthConfig, QueueConfig
from django_eddyq.conf.parser import SettingsParser, SettingsProblem, ValueParser, parse_name_list, parse_stripped_name
from django_eddyq.conf.stores import DATABASE_STORE_NAME, MEMORY_STORE_NAME, parse_stores
from django_eddyq.conf.value_parsers import parse_positive_seconds
from django_eddyq.domain import values
from django_eddyq.domain.jobs import FINISHED_STATES, State
from django_eddyq.domain.limits import Limit, parse_rate
from django_eddyq.domain.masking import extract_url_passwords, mask_text
from django_eddyq.domain.retention import Retention

LIMIT_PARSERS: dict[str, ValueParser] = {
    "CONCURRENCY": values.parse_count,
    "RATE": parse_rate,
    "BURST": values.parse_count,
}
_SCHEDULE_PARSERS: dict[str, ValueParser] = {
    # These are validated later, once the tasks are imported.
    **dict.fromkeys(("CRON", "EVERY", "TIMEZONE", "CATCH_UP", "OVERLAP"), lambda value, path: value),
    "TASK": parse_stripped_name,
    "QUEUE": parse_stripped_name,
    "ARGS": value_parsers.parse_list,
    "KWARGS": value_parsers.parse_dict,
    "OPTIONS": value_parsers.parse_dict,
}
_HEALTH_PARSERS: dict[str, ValueParser] = {
    "BACKLOG_AGE": parse_positive_seconds,
    "SCHEDULE_DELAY": parse_positive_seconds,
    "OUTBOX_LAG": parse_positive_seconds,
    "JOB_DURATION": parse_positive_seconds,
    "FAILURE_RATE": value_parsers.parse_fraction,
    "REQUIRE_AOF": values.parse_boolean,
}
_RETENTION_RULE_PARSERS: dict[str, ValueParser] = {
    "AGE": values.parse_seconds,
    "COUNT": partial(values.parse_count, minimum=0),
}


def parse_config(eddyq: Any, tasks: Any) -> tuple[Config, list[SettingsProblem]]:
    """Parse the values of the EDDYQ and TASKS settings. Return the valid parts, and a problem for each invalid one."""
    parser = ConfigParser()
    config = parser.parse(eddyq, tasks)
    if not parser.problems:
        return config, []
    # Messages quote values, and a URL with a password may have been put under the wrong key.
    mask = partial(mask_text, secrets=extract_url_passwords(repr((eddyq, tasks))))
    return config, [
        SettingsProblem(problem.id, mask(problem.message), mask(problem.hint)) for problem in parser.problems
    ]


class ConfigParser(SettingsParser):
    """Has a method for each section of the EDDYQ setting."""

    def parse(self, eddyq: Any, tasks: Any) -> Config:
        parsers: dict[str, ValueParser] = {
            "STORES": partial(parse_stores, self),
            "QUEUES": self._parse_queues,
            "DEFAULT_STORE": parse_stripped_name,
            "LIMITS": self.build_mapping_parser(self._parse_limit),
            "SCHEDULES": self.build_mapping_parser(self._parse_schedule),
            "STREAM_RETENTION": parse_positive_seconds,
            "LEASE": parse_positive_seconds,
            "POLL_INTERVAL": parse_positive_seconds,
            "MAX_PAYLOAD": partial(values.parse_count, minimum=1024, maximum=2**27),
            "MIDDLEWARE": parse_name_list,
            "SECRET_NAMES": value_parsers.parse_secret_names,
            "HEALTH": self._parse_health,
            "MONITORING_TOKEN": value_parsers.parse_bearer_token,
            "RETENTION": self._parse_retention,
        }
        fields = self.parse_section(eddyq, "EDDYQ", parsers)
        store_fields = fields.pop("stores", {})
        config = Config(**store_fields, **fields)
        default_store = self._resolve_store_name(config, config.default_store, 'EDDYQ["DEFAULT_STORE"]')
        config = replace(config, default_store=default_store)

        implicit_queues = dict.fromkeys(["default", *self._parse_task_backend_queues(tasks)], QueueConfig())
        queues = {**implicit_queues, **config.queues}
        queues = {name: self._assign_store(config, name, queue) for name, queue in queues.items()}
        for name, queue in queues.items():
            if queue.capacity_wait and (queue.store != MEMORY_STORE_NAME or not queue.capacity):
                self.report_invalid_value(
                    f'EDDYQ["QUEUES"]["{name}"]["CAPACITY_WAIT"] needs a CAPACITY and the memory store.'
                )
        return replace(config, queues=queues)

    def _assign_store(self, config: Config, queue_name: str, queue: QueueConfig) -> QueueConfig:
        if not queue.store:
            return replace(queue, store=config.default_store)
        path = f'EDDYQ["QUEUES"]["{queue_name}"]["STORE"]'
        return replace(queue, store=self._resolve_store_name(config, queue.store, path))

    def _resolve_store_name(self, config: Config, name: str, path: str) -> str:
        """Return the declared spelling of the store `name`, which may differ in letter case."""
        store_names = (DATABASE_STORE_NAME, MEMORY_STORE_NAME, *config.redis)
        if name in store_names:
            return name
        names_by_lower_case = {store_name.lower(): store_name for store_name in store_names}
        if name.lower() not in names_by_lower_case:
            suggestion = values.format_suggestion(name, store_names)
            self.report_invalid_value(f"{path} names an unknown store {name!r}.", suggestion)
        return names_by_lower_case.get(name.lower(), name)

    def _parse_queues(self, raw: Any, path: str) -> dict[str, QueueConfig]:
        if isinstance(raw, str | list | tuple | set):
            raw = dict.fromkeys(parse_name_list(raw, path))
        queues: dict[str, QueueConfig] = self.build_mapping_parser(self._parse_queue)(raw, path)
        for name in queues:
            if "," in name:
                self.report_invalid_value(
                    f"The queue name {name!r} in {path} has a comma.", "--queues could not select it."
                )
        return queues

    def _parse_queue(self, raw: Any, path: str) -> QueueConfig:
        parsers: dict[str, ValueParser] = {
            "STORE": parse_stripped_name,
            "TIMEOUT": parse_positive_seconds,
            "MAX_ATTEMPTS": values.parse_count,
            "RETENTION": self._parse_retention,
            "ORDER": value_parsers.parse_order,
            "CAPACITY": values.parse_count,
            "CAPACITY_WAIT": values.parse_seconds,
            "SLOTS": values.parse_count,
            "TASKS": parse_name_list,
            **LIMIT_PARSERS,
        }
        fields = self.parse_section(raw, path, parsers)
        limit_fields = {name: fields.pop(name) for name in Limit._fields if name in fields}
        return QueueConfig(limit=Limit.create_validated(path, **limit_fields), **fields)

    def _parse_schedule(self, raw: Any, path: str) -> dict[str, Any]:
        fields = self.parse_section(raw, path, _SCHEDULE_PARSERS)
        if "task" not in fields:
            raise ValueError(f'{path} needs a "TASK", such as "shop.tasks.report".')
        return fields

    def _parse_health(self, raw: Any, path: str) -> HealthConfig:
        return HealthConfig(**self.parse_section(raw, path, _HEALTH_PARSERS))

    def _parse_limit(self, raw: Any, path: str) -> Limit:
        fields = self.parse_section(raw, path, {**LIMIT_PARSERS, "ORDERED": values.parse_boolean})
        return Limit.create_validated(path, **fields)

    def _parse_retention(self, raw: Any, path: str) -> dict[State, Retention]:
        """Accept one rule for all finished states, or a dict from state to rule."""
        if not isinstance(raw, Mapping):
            return dict.fromkeys(FINISHED_STATES, self._parse_retention_rule(raw, path))
        # Elsewhere None means "not set". Here users expect "no limit", and the default would delete their jobs.
        raw_rules = {key: "forever" if rule is None else rule for key, rule in raw.items()}
        parsers = {state.upper(): self._parse_retention_rule for state in FINISHED_STATES}
        return {State(state): rule for state, rule in self.parse_section(raw_rules, path, parsers).items()}

    def _parse_retention_rule(self, raw: Any, path: str) -> Retention:
        if isinstance(raw, Mapping):
            return Retention(**self.parse_section(raw, path, _RETENTION_RULE_PARSERS))
        if str(raw).strip().lower() == "forever":
            return Retention()
        return Retention(age=values.parse_seconds(raw, path))

    def _parse_task_backend_queues(self, tasks: Any) -> list[str]:
        """Return the queues that the TASKS setting declares for TaskBackend and its subclasses."""
        queues: list[str] = []
        for alias, params in tasks.items():
            backend_path = str(params.get("BACKEND"))
            is_builtin = backend_path.startswith("django_eddyq.")
            if is_builtin or (params.get("QUEUES") and _is_backend_subclass(backend_path)):
                try:
                    queues += parse_name_list(params.get("QUEUES", []), f'TASKS["{alias}"]["QUEUES"]')
                except ValueError as error:
                    self.report_invalid_value(str(error))
            # A subclass may read its own OPTIONS.
            if is_builtin and params.get("OPTIONS"):
                self.report_invalid_value(
                    f'TASKS["{alias}"]["OPTIONS"] is not used.', "Move its keys to the EDDYQ setting."
                )
        return queues


def _is_backend_subclass(class_path: str) -> bool:
    """Return whether `class_path` names a subclass of TaskBackend, which this layer cannot import."""
    try:
        backend_class = import_string(class_path)
    except ImportError:
        return False  # Django reports it when the alias is used.
    return any(base.__module__.startswith("django_eddyq.") for base in getattr(backend_class, "__mro__", ()))
