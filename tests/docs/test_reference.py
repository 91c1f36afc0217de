"""The reference names everything that the code offers."""

import argparse
import re
from dataclasses import fields

import pytest
from django.core.management import BaseCommand, get_commands, load_command_class

import django_eddyq
from django_eddyq import control, http
from django_eddyq.conf import Config, QueueConfig
from django_eddyq.conf.schema import LIMIT_PARSERS, parse_config
from django_eddyq.conf.stores import MemoryConfig, RedisConfig
from django_eddyq.tasks.definition.options import DECLARATION_OPTION_NAMES, USING_OPTION_NAMES
from tests.docs.pages import Page
from tests.support.processes import REPOSITORY_ROOT

REFERENCE = Page(REPOSITORY_ROOT / "docs" / "reference.md")


def collect_flags(parser):
    """Return the flags of `parser`, and its subcommands with their flags."""
    found = set(re.findall(r"--[a-z-]+", parser.format_usage()))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            found.update(action.choices, *map(collect_flags, action.choices.values()))
    return found


def list_commands_and_flags():
    names = {name for name, app in get_commands().items() if app == "django_eddyq"}
    own = (collect_flags(load_command_class("django_eddyq", name).create_parser("manage.py", name)) for name in names)
    return names.union(*own) - collect_flags(BaseCommand().create_parser("manage.py", "any"))


def list_check_ids():
    sources = (path.read_text(encoding="utf-8") for path in (REPOSITORY_ROOT / "django_eddyq").rglob("*.py"))
    return {found for source in sources for found in re.findall(r"django_eddyq\.[EW]\d{3}", source)}


def list_public_names():
    return [*django_eddyq.__all__, *(f"http.{name}" for name in http.__all__)]


def list_task_options():
    return DECLARATION_OPTION_NAMES | USING_OPTION_NAMES


def list_setting_keys():
    keys = {field.name.upper() for each in (Config, QueueConfig, RedisConfig, MemoryConfig) for field in fields(each)}
    # These three fields are each put together from other keys.
    return keys - {"REDIS", "MEMORY", "LIMIT"} | {"STORES", *LIMIT_PARSERS}


def list_control_names():
    return control.__all__


@pytest.mark.parametrize(
    "list_names",
    [
        list_commands_and_flags,
        list_check_ids,
        list_public_names,
        list_task_options,
        list_setting_keys,
        list_control_names,
    ],
)
def test_reference_names_everything(list_names):
    text = REFERENCE.prose
    assert list_names()
    assert [name for name in list_names() if not re.search(rf"(`|# ){re.escape(name)}\b", text)] == []


def test_settings_shown_as_defaults_are_the_defaults():
    namespace = {}
    exec(REFERENCE.python[0].code, namespace)
    (shown, problems), (default, _) = parse_config(namespace["EDDYQ"], {}), parse_config({}, {})

    assert problems == []
    assert shown.get_retention("default") == default.get_retention("default")
    assert vars(shown) | {"retention": None} == vars(default) | {"retention": None}
