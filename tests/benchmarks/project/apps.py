import asyncio
import os
from importlib import import_module

from django.apps import AppConfig
from django.conf import settings


class BenchmarkConfig(AppConfig):
    name = "tests.benchmarks.project"

    def ready(self):
        if settings.CONTENDER.is_peer:
            asyncio.set_event_loop_policy(import_module("uvloop").EventLoopPolicy())
        import_module(settings.CONTENDER.module)
        if "BENCH_NO_ROLL_UPS" in os.environ:
            import_module("django_eddyq.worker.reporting.metrics").StoreMetricsCollector.pop_attempt_counts = (
                lambda meter: {}
            )
