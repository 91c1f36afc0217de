"""`@task`, with overloads that give type checkers the Task type for each kind of function."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from typing import Any, Concatenate, Literal, Protocol, Required, Unpack, overload

from django_eddyq.domain.values import abbreviate_repr
from django_eddyq.tasks.definition.options import (
    DECLARATION_OPTION_NAMES,
    DeclarationOptions,
    Duration,
    JobOptions,
    validate_option_names,
)
from django_eddyq.tasks.definition.task import Task

type _Coroutine[R] = Coroutine[Any, Any, R]
type _Stream = Iterator[Any] | AsyncIterator[Any]  # Its job's result is the number of items.
type _ChunkResults[R] = Sequence[R | Exception] | _Coroutine[Sequence[R | Exception]]


class _ChunkOptions(JobOptions, total=False):
    name: str
    aliases: list[str] | tuple[str, ...]
    chunk_size: Required[int]
    chunk_wait: Duration


class _TaskDecorator(Protocol):
    @overload
    def __call__[**P, R](self, function: Callable[P, _Coroutine[R]], /) -> Task[P, R]: ...
    @overload
    def __call__[**P](self, function: Callable[P, _Stream], /) -> Task[P, int]: ...
    @overload
    def __call__[**P, R](self, function: Callable[P, R], /) -> Task[P, R]: ...


class _ContextTaskDecorator(Protocol):
    @overload
    def __call__[**P, R](self, function: Callable[Concatenate[Any, P], _Coroutine[R]], /) -> Task[P, R]: ...
    @overload
    def __call__[**P](self, function: Callable[Concatenate[Any, P], _Stream], /) -> Task[P, int]: ...
    @overload
    def __call__[**P, R](self, function: Callable[Concatenate[Any, P], R], /) -> Task[P, R]: ...


class _ChunkTaskDecorator(Protocol):
    """Each job supplies one item of the function's list, and receives one of its results."""

    @overload
    def __call__[Item, R](self, function: Callable[[list[Item]], _ChunkResults[R]], /) -> Task[[Item], R]: ...
    @overload
    def __call__[Item](self, function: Callable[[list[Item]], Any], /) -> Task[[Item], Any]: ...


class _ContextChunkTaskDecorator(Protocol):
    @overload
    def __call__[Item, R](self, function: Callable[[Any, list[Item]], _ChunkResults[R]], /) -> Task[[Item], R]: ...
    @overload
    def __call__[Item](self, function: Callable[[Any, list[Item]], Any], /) -> Task[[Item], Any]: ...


@overload
def task[**P, R](function: Callable[P, _Coroutine[R]], /, **options: Unpack[DeclarationOptions]) -> Task[P, R]: ...
@overload
def task[**P](function: Callable[P, _Stream], /, **options: Unpack[DeclarationOptions]) -> Task[P, int]: ...
@overload
def task[**P, R](function: Callable[P, R], /, **options: Unpack[DeclarationOptions]) -> Task[P, R]: ...
@overload
def task(*, takes_context: Literal[False] = False, **options: Unpack[_ChunkOptions]) -> _ChunkTaskDecorator: ...
@overload
def task(*, takes_context: Literal[True], **options: Unpack[_ChunkOptions]) -> _ContextChunkTaskDecorator: ...
@overload
def task(*, takes_context: Literal[False] = False, **options: Unpack[DeclarationOptions]) -> _TaskDecorator: ...
@overload
def task(*, takes_context: Literal[True], **options: Unpack[DeclarationOptions]) -> _ContextTaskDecorator: ...
def task(function: Any = None, /, **options: Any) -> Any:
    """Declare a module-level function as a task: `@task` or `@task(queue_name="payments", …)`."""
    validate_option_names(options, DECLARATION_OPTION_NAMES, "@task")
    if function is not None and not callable(function):
        raise TypeError(f"@task takes its options by name, as in @task(name={abbreviate_repr(function)}).")
    defaults: dict[str, Any] = {"priority": 0, "queue_name": "default", "backend": "default", "run_after": None}
    explicit_options = {option: value for option, value in options.items() if value is not None}

    def decorate(function: Callable[..., Any]) -> Task[..., Any]:
        return Task(func=function, expects_retries=True, **(defaults | explicit_options))

    return decorate if function is None else decorate(function)
