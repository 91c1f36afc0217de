"""Middleware: code that runs around every enqueue and every attempt."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, nullcontext
from typing import Any, cast

from django.utils import timezone, translation

from django_eddyq.tasks.context import TaskContext
from django_eddyq.tasks.enqueue.middleware_chain import EnqueueMiddleware, OutgoingJob, load_middleware

__all__ = ["LocaleMiddleware", "Middleware", "OutgoingJob", "get_installed_middleware"]


class Middleware(EnqueueMiddleware):
    """Override `enqueue`, `execute` or both, as a `@contextmanager`. One instance serves all threads of a process."""

    def execute(self, context: TaskContext) -> AbstractContextManager[Any]:
        """Return a context manager that wraps one attempt."""
        return nullcontext()

    def aexecute(self, context: TaskContext) -> AbstractAsyncContextManager[Any] | AbstractContextManager[Any]:
        """Like `execute`, for an async task, on the event loop. Override it if `execute` would block."""
        return self.execute(context)


class LocaleMiddleware(Middleware):
    """Runs each job with the language and time zone that were active when it was enqueued."""

    @contextmanager
    def enqueue(self, jobs: Sequence[OutgoingJob]) -> Iterator[None]:
        language = translation.get_language()
        zone = getattr(timezone.get_current_timezone(), "key", None)
        for job in jobs:
            job.metadata.setdefault("language", language)
            job.metadata.setdefault("time_zone", zone)
        yield

    @contextmanager
    def execute(self, context: TaskContext) -> Iterator[None]:
        language = context.metadata.get("language", translation.get_language())
        with translation.override(language), timezone.override(context.metadata.get("time_zone")):
            yield


def get_installed_middleware() -> tuple[Middleware, ...]:
    """Return the middleware instances, outermost first. Raise ImproperlyConfigured for a bad EDDYQ["MIDDLEWARE"]."""
    return cast("tuple[Middleware, ...]", load_middleware())
