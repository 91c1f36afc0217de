"""Tasks whose function is a plain `functools.wraps` wrapper around a coroutine or generator function.

Such a wrapper either returns the coroutine or generator, or consumes it itself (`async_to_sync`, `list`). The
difference decides before the call whether a job runs on the event loop and whether it streams, so it is read from the
wrapper's source.
"""

import ast
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing
from functools import lru_cache, partial, wraps
from typing import Any

from asgiref.sync import async_to_sync

from django_eddyq.domain.errors import Fail

type Function = Callable[..., Any]


@lru_cache(maxsize=1024)
def build_entry_point(function: Function) -> Function:
    """Return a function that runs the whole body of `function`, and whose own kind says how to call it.

    That is `function` itself, unless it is a plain wrapper around a coroutine or generator function.
    """
    if _is_lazy(function):
        return function
    innermost = inspect.unwrap(function, stop=_is_lazy)
    if not _is_lazy(innermost):
        return function
    wrapper: Any = function
    while wrapper is not innermost:
        if not _returns_wrapped_result(wrapper):
            return wraps(function)(_adapt_opaque_wrapper(function))
        wrapper = wrapper.__wrapped__
    if inspect.iscoroutinefunction(innermost):
        return wraps(function)(_adapt_coroutine_wrapper(function))
    if inspect.isasyncgenfunction(innermost):
        return wraps(function)(_adapt_async_generator_wrapper(function))
    return wraps(function)(_adapt_generator_wrapper(function))


def _is_lazy(function: Function) -> bool:
    """Return whether calling `function` creates a coroutine or generator instead of running its body."""
    return (
        inspect.iscoroutinefunction(function)
        or inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
    )


async def _await_if_needed(result: Awaitable[Any] | Any) -> Any:
    return await result if inspect.isawaitable(result) else result


# A wrapper may return early without calling the wrapped function, so each adapter accepts a plain result too.


def _adapt_coroutine_wrapper(wrapper: Function) -> Function:
    async def entry_point(*args: Any, **kwargs: Any) -> Any:
        return await _await_if_needed(wrapper(*args, **kwargs))

    return entry_point


def _adapt_generator_wrapper(wrapper: Function) -> Function:
    def entry_point(*args: Any, **kwargs: Any) -> Generator[Any]:
        yield from wrapper(*args, **kwargs) or ()

    return entry_point


def _adapt_async_generator_wrapper(wrapper: Function) -> Function:
    async def entry_point(*args: Any, **kwargs: Any) -> AsyncGenerator[Any]:
        result = wrapper(*args, **kwargs)
        if inspect.isasyncgen(result):
            async with aclosing(result):
                async for item in result:
                    yield item
        else:
            for item in result or ():
                yield item

    return entry_point


def _adapt_opaque_wrapper(wrapper: Function) -> Function:
    """Adapt a wrapper that may block. It runs on a thread, which also waits for any coroutine that it returns."""

    def entry_point(*args: Any, **kwargs: Any) -> Any:
        result = wrapper(*args, **kwargs)
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise Fail(
                f"The decorator on {wrapper.__qualname__} returned a generator, but the task was not recognised as a "
                "stream. Make the decorator's wrapper a generator function that yields the items."
            )
        return async_to_sync(_await_if_needed)(result) if inspect.isawaitable(result) else result

    return entry_point


def _returns_wrapped_result(wrapper: Any) -> bool:
    """Return whether `wrapper` calls its `__wrapped__` function and does nothing with the result but return it."""
    try:
        source = inspect.getsource(wrapper.__code__)
        # An indented definition parses as the body of a block.
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
        variables = inspect.getclosurevars(wrapper)
    except AttributeError, OSError, SyntaxError, TypeError, ValueError:
        return False
    scopes = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)]
    definition = scopes[0] if len(scopes) == 1 else None
    if not isinstance(definition, ast.FunctionDef):
        return False
    nodes = [node for statement in definition.body for node in ast.walk(statement)]
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    loads = [node for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]

    def is_only_returned(expression: ast.AST, *, follow_assignment: bool = True) -> bool:
        match parents[expression]:
            case ast.Return():
                return True
            case ast.IfExp(test=test) as conditional if test is not expression:
                return is_only_returned(conditional, follow_assignment=follow_assignment)
            case ast.Assign(targets=[ast.Name(id=variable)]) if follow_assignment:
                uses = [load for load in loads if load.id == variable]
                return bool(uses) and all(is_only_returned(use, follow_assignment=False) for use in uses)
        return False

    def is_returned_call(reference: ast.Name) -> bool:
        call = parents[reference]
        return isinstance(call, ast.Call) and call.func is reference and is_only_returned(call)

    names = {
        name
        for name, value in {**variables.globals, **variables.nonlocals}.items()
        if value is wrapper.__wrapped__ or (isinstance(value, partial) and value.func is wrapper.__wrapped__)
    }
    # Reading an attribute such as __name__ does not call the function.
    references = [load for load in loads if load.id in names and not isinstance(parents[load], ast.Attribute)]
    return bool(references) and all(map(is_returned_call, references))
