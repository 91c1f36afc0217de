"""An app with receivers for Django's task signals: one uses the ORM, one is async and one is broken."""

import sys

from django.apps import AppConfig, apps

from tests.support.ledger import record_event

try:
    from django.tasks import signals
except ImportError:
    from django_tasks import signals


def record_signal_with_orm(signal, sender, task_result, **kwargs):
    orders = apps.get_model("testapp.Order").objects.count()
    name = "started" if signal is signals.task_started else "finished"
    error = sys.exc_info()[0]
    record_event("signal", job=task_result.id, seen=[name, task_result.status, error and error.__name__], orders=orders)


async def record_signal_async(task_result, **kwargs):
    record_event("async receiver", key=task_result.id, orders=await apps.get_model("testapp.Order").objects.acount())


def raise_error(**kwargs):
    raise RuntimeError("broken receiver")


class ReceivingConfig(AppConfig):
    name = "tests.worker"

    def ready(self):
        for signal in (signals.task_started, signals.task_finished):
            signal.connect(raise_error)
            signal.connect(record_signal_with_orm)
        signals.task_finished.connect(record_signal_async)
