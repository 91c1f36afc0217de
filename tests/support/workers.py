"""Real ``manage.py`` processes that share the running test's settings."""

from contextlib import ExitStack

from tests.support.overrides import export_settings, merge_dicts
from tests.support.processes import Process


class WorkerLauncher:
    """Every method takes the keyword arguments of ``start_python``."""

    def __init__(self, directory):
        self.processes = []
        self._directory = directory
        self._cleanup = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def start(self, *arguments, wait=True, **options):
        """Start ``runworkers``, with one process unless told otherwise, and wait until it is claiming."""
        __tracebackhide__ = True
        if not any(str(argument).startswith("--processes") for argument in arguments):
            arguments = (*arguments, "--processes", 1)
        process = self.start_command("runworkers", *arguments, **options)
        return process.wait_until_ready() if wait else process

    def run_burst(self, *arguments, timeout=90, **options):
        """Run ``runworkers --burst`` to a clean exit."""
        __tracebackhide__ = True
        process = self.start("--burst", *arguments, wait=False, **options)
        if process.wait(timeout) != 0:
            raise AssertionError(f"The worker failed.\n{process.format_report()}")
        return process

    def start_command(self, *arguments, **options):
        """Start any management command."""
        return self.start_python("manage.py", *arguments, **options)

    def start_python(self, *arguments, database=None, eddyq=None, settings=None, env=None):
        """Start Python. ``database`` is merged into the default alias, ``eddyq`` into EDDYQ, ``settings`` into all."""
        changes = {"DATABASES": {"default": database or {}}, **({"EDDYQ": eddyq} if eddyq else {})}
        stem = self._directory / f"process-{len(self.processes)}"
        exported = export_settings(stem.with_suffix(".settings"), merge_dicts(changes, settings or {}))
        process = Process(arguments, stem.with_suffix(".log"), {**exported, **(env or {})})
        self._cleanup.callback(process.kill)
        self.processes.append(process)
        return process
