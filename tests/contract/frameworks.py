"""Django's Tasks framework, under the names it has in this version of Django."""

from importlib import import_module

import django

NAME = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
IMMEDIATE = f"{NAME}.backends.immediate.ImmediateBackend"
DUMMY = f"{NAME}.backends.dummy.DummyBackend"

tasks = import_module(NAME)
base = import_module(f"{NAME}.base")
signals = import_module(f"{NAME}.signals")
exceptions = import_module(f"{NAME}.exceptions")
InvalidTask = exceptions.InvalidTask if django.VERSION >= (6, 0) else exceptions.InvalidTaskError
