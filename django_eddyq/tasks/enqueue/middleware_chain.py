"""Loads the installed middleware, and runs it around an enqueue.

The public Middleware class is in `tasks.middleware`. Its other methods take a TaskContext, which is in a higher layer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from django_eddyq.compat.django_tasks import InvalidTask
from django_eddyq.conf import cache_per_settings, get_config
from django_eddyq.domain.codec import decode_value
from django_eddyq.tasks.base.call import Call
from django_eddyq.tasks.base.encoding import encode_value
from django_eddyq.tasks.base.keys import add_key_scope, normalize_unique_key

# True while a schedule's calls are enqueued, so that middleware can leave out the caller's context.
is_firing_schedule = ContextVar("eddyq_is_firing_schedule", default=False)

_integration_factories: dict[str, Callable[[], EnqueueMiddleware]] = {}


@dataclass
class OutgoingJob:
    """A job about to be enqueued. Changes to `metadata` are stored with it.

    Its `unique` or `debounce` key applies among the jobs that have the same `unique_scope`.
    """

    call: Call[Any]
    metadata: dict[str, Any]
    unique_scope: str | int | UUID | None = None

    def build_call(self) -> Call[Any]:
        """Return `call` with `metadata` and `unique_scope` applied."""
        call = self.call
        metadata = encode_value(self.metadata, f"enqueue {call.attributes.task}", "metadata") if self.metadata else ""
        attributes = call.attributes._replace(metadata=metadata)
        if self.unique_scope not in (None, ""):
            try:
                scope = normalize_unique_key(self.unique_scope, "the middleware's unique_scope")
            except ValueError as error:
                raise InvalidTask(f"Cannot enqueue {attributes.task}: {error}") from None
            attributes = add_key_scope(attributes, scope)
        return Call(call.task, attributes, call.payload)


class EnqueueMiddleware:
    """The base class of Middleware, which is its only direct subclass."""

    def enqueue(self, jobs: Sequence[OutgoingJob]) -> AbstractContextManager[Any]:
        """Return a context manager that wraps one `enqueue` or `enqueue_many`, in the caller's thread."""
        return nullcontext()


def register_integration(app_name: str, create_middleware: Callable[[], EnqueueMiddleware]) -> None:
    """Use `create_middleware()`, before the project's middleware, whenever the app `app_name` is installed."""
    _integration_factories[app_name] = create_middleware


@cache_per_settings
def load_middleware() -> tuple[EnqueueMiddleware, ...]:
    """Return the middleware instances, outermost first: the integrations, then EDDYQ["MIDDLEWARE"]."""
    instances = [create() for app_name, create in _integration_factories.items() if apps.is_installed(app_name)]
    instances += [_import_middleware_class(path)() for path in get_config().middleware]
    return tuple(instances)


def _import_middleware_class(path: str) -> type[EnqueueMiddleware]:
    try:
        middleware_class = import_string(path)
    except ImportError as error:
        raise ImproperlyConfigured(f'EDDYQ["MIDDLEWARE"] lists {path!r}, which cannot be imported: {error}') from error
    if not (isinstance(middleware_class, type) and issubclass(middleware_class, EnqueueMiddleware)):
        raise ImproperlyConfigured(
            f'EDDYQ["MIDDLEWARE"] lists {path!r}. Make it a subclass of django_eddyq.Middleware.'
        )
    return middleware_class


@contextmanager
def apply_enqueue_middleware(calls: Sequence[Call[Any]]) -> Iterator[list[Call[Any]]]:
    """Enter each middleware's `enqueue`, and yield `calls` with the changes that it made."""
    jobs = [OutgoingJob(call, decode_value(call.attributes.metadata or "{}")) for call in calls]
    failure = None
    with ExitStack() as stack:
        for middleware in load_middleware():
            stack.enter_context(middleware.enqueue(jobs))
        try:
            yield [job.build_call() for job in jobs]
        except BaseException as error:
            failure = error
            raise
    if failure:
        # Middleware must not suppress a failed enqueue, or the caller would assume that the jobs exist.
        raise failure
