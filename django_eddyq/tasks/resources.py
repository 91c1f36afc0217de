"""`@resource`: values that tasks share, created once per process or job and torn down at its end."""

import asyncio
import inspect
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from functools import update_wrapper
from typing import Any, Literal, Protocol, overload

from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.tasks.base.signatures import get_signature


class BaseResource[T]:
    """What `@resource` returns: a provider `function`, and its `scope`, which is "process" or "job"."""

    def __init__(self, function: Callable[[], Any], scope: str) -> None:
        update_wrapper(self, function)  # type: ignore[arg-type]
        self.function = function
        self.scope = scope
        self.overrides: list[Any] = []

    @contextmanager
    def override(self, value: Any) -> Iterator[None]:
        """For tests: inside this block, the jobs in this process receive `value` instead."""
        self.overrides.append(value)
        try:
            yield
        finally:
            self.overrides.pop()


class Resource[T](BaseResource[T]):
    """A resource whose provider is a plain or generator function."""


class AsyncResource[T](BaseResource[T]):
    """A resource whose provider is a coroutine or async generator function."""


class _ResourceDecorator(Protocol):
    @overload
    def __call__[T](self, function: Callable[[], AsyncIterator[T] | Awaitable[T]], /) -> AsyncResource[T]: ...  # type: ignore[overload-overlap]
    @overload
    def __call__[T](self, function: Callable[[], Iterator[T]], /) -> Resource[T]: ...
    @overload
    def __call__[T](self, function: Callable[[], T], /) -> Resource[T]: ...


@overload
def resource[T](function: Callable[[], AsyncIterator[T] | Awaitable[T]], /) -> AsyncResource[T]: ...  # type: ignore[overload-overlap]
@overload
def resource[T](function: Callable[[], Iterator[T]], /) -> Resource[T]: ...
@overload
def resource[T](function: Callable[[], T], /) -> Resource[T]: ...
@overload
def resource(*, scope: Literal["process", "job"] = "process") -> _ResourceDecorator: ...
def resource(function: Any = None, /, *, scope: str = "process") -> Any:
    """Mark a function without parameters as a provider for `context.resource()`.

    Code after a yield is the teardown. As in a pytest fixture, it always runs, and never sees the job's exception.
    """
    scope_name = str(scope).strip().lower()
    if scope_name not in ("process", "job"):
        raise ValueError(f'The scope of a resource must be "process" or "job", not {abbreviate_repr(scope)}.')

    def decorate(function: Any) -> BaseResource[Any]:
        try:
            get_signature(function).bind()
        except TypeError:
            raise TypeError(
                f"@resource needs a function without required parameters, not {abbreviate_repr(function)}."
            ) from None
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        resource_class = AsyncResource if is_async else Resource
        return resource_class(function, scope_name)

    return decorate if function is None else decorate(function)


class ResourceScope:
    """The resource values of one process or job.

    Close `exit_stack`, and `async_exit_stack` on the event loop, to tear them down.
    """

    def __init__(self) -> None:
        self.exit_stack = ExitStack()
        self.async_exit_stack = AsyncExitStack()
        self._values: dict[BaseResource[Any], Any] = {}
        self._locks: dict[BaseResource[Any], Any] = {}
        self._async_locks: dict[BaseResource[Any], asyncio.Lock] = defaultdict(asyncio.Lock)

    def get[T](self, provider: Resource[T]) -> T:
        with self._locks.setdefault(provider, threading.Lock()):
            if provider not in self._values:
                function = provider.function
                if inspect.isgeneratorfunction(function):
                    manager = contextmanager(function)()
                    self._values[provider] = manager.__enter__()
                    self.exit_stack.callback(manager.__exit__, None, None, None)
                else:
                    self._values[provider] = function()
        return self._values[provider]  # type: ignore[no-any-return]

    async def aget[T](self, provider: AsyncResource[T]) -> T:
        async with self._async_locks[provider]:
            if provider not in self._values:
                function = provider.function
                if inspect.isasyncgenfunction(function):
                    manager = asynccontextmanager(function)()
                    self._values[provider] = await manager.__aenter__()
                    self.async_exit_stack.push_async_callback(manager.__aexit__, None, None, None)
                else:
                    self._values[provider] = await function()
        return self._values[provider]  # type: ignore[no-any-return]

    async def close_async_resources(self) -> None:
        """Tear down the async resources, which belong to this event loop. A later `aget` creates them again."""
        for provider in self._async_locks:
            self._values.pop(provider, None)
        self._async_locks.clear()
        await self.async_exit_stack.aclose()


class JobResources:
    """Resolves `context.resource()` for one job, in the job's own scope or in the process's."""

    def __init__(self, process_scope: ResourceScope, is_async: bool) -> None:
        self.job_scope = ResourceScope()
        self._process_scope = process_scope
        self._is_async = is_async

    def get(self, provider: Any) -> Any:
        """Return the value of `provider`, or an awaitable of it if `provider` is async."""
        if not isinstance(provider, BaseResource):
            raise TypeError(f"context.resource() takes a function marked @resource, not {abbreviate_repr(provider)}.")
        scope = self.job_scope if provider.scope == "job" else self._process_scope
        if isinstance(provider, Resource):
            return provider.overrides[-1] if provider.overrides else scope.get(provider)
        if not self._is_async:
            raise TypeError(f"The resource {provider.function.__qualname__} is async, so only async tasks can use it.")
        assert isinstance(provider, AsyncResource)
        return asyncio.sleep(0, provider.overrides[-1]) if provider.overrides else scope.aget(provider)
