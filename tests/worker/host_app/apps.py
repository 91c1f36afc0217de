"""Simulates an unusual host. The ``HOST_FAULTS`` setting maps the names of functions here to their arguments."""

import multiprocessing
import os
import signal
import time
from datetime import timedelta

from django.apps import AppConfig
from django.conf import settings
from django.utils import timezone

from tests.support.ledger import Ledger


def build_host_settings(**faults):
    """Return the ``settings`` for ``workers.start`` that install this app with ``faults``."""
    return {"INSTALLED_APPS": [*settings.INSTALLED_APPS, HostConfig.name], "HOST_FAULTS": faults}


def offset_clock(seconds):
    real_time, real_time_ns, real_now = time.time, time.time_ns, timezone.now
    time.time = lambda: real_time() + seconds
    time.time_ns = lambda: real_time_ns() + seconds * 10**9
    timezone.now = lambda: real_now() + timedelta(seconds=seconds)


def remove_attributes(names):
    """Remove the attributes ``names`` from ``os`` or ``signal``, as on Windows."""
    for name in names:
        delattr(os if hasattr(os, name) else signal, name)


def fail_children_until(gate):
    """Make every child process fail during ``django.setup()`` until ``gate`` is open."""
    if multiprocessing.parent_process() and not Ledger.get_current().is_gate_open(gate):
        Ledger.get_current().record("failed start")
        raise RuntimeError("This process cannot start.")


class HostConfig(AppConfig):
    name = "tests.worker.host_app"

    def ready(self):
        for function_name, value in settings.HOST_FAULTS.items():
            globals()[function_name](value)
