"""Validates a call against its function's signature, and encodes its arguments."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from django_eddyq.domain.codec import EncodingError
from django_eddyq.domain.errors import InvalidValue
from django_eddyq.tasks.base.encoding import get_encoder
from django_eddyq.tasks.base.signatures import get_signature

MAX_CACHED_SHAPES = 256
_VARIADIC_KINDS = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def _has_own_signature(wrapper: Callable[..., Any]) -> bool:
    """Return False if `wrapper` takes only *args and **kwargs, or has no signature."""
    try:
        parameters = get_signature(wrapper, follow_wrapped=False).parameters.values()
    except ValueError:
        return False
    return not parameters or any(parameter.kind not in _VARIADIC_KINDS for parameter in parameters)


class ArgumentEncoder:
    """Validates and encodes the arguments of one task's calls."""

    def __init__(self, task_name: str, func: Callable[..., Any], takes_context: bool, uses_django_values: bool) -> None:
        self._task_name = task_name
        self._func = func
        self._uses_django_values = uses_django_values
        self._context_args = (None,) if takes_context else ()
        # Binding is slow, and depends only on a call's shape: its positional argument count and its keywords.
        self._valid_shapes: set[object] = set()

    def encode(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Return the job's payload. Raise TypeError if the signature rejects the call, or InvalidValue."""
        shape = (len(args), *kwargs) if kwargs else len(args)
        if shape not in self._valid_shapes:
            self._validate_arguments(args, kwargs)
            if len(self._valid_shapes) < MAX_CACHED_SHAPES:
                self._valid_shapes.add(shape)
        try:
            return get_encoder(self._uses_django_values).encode_call(args, kwargs)
        except EncodingError as error:
            raise InvalidValue(f"Cannot enqueue {self._task_name}: {self._format_encoding_error(error)}") from None

    def encode_canonical(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """Return text that is equal for equivalent calls, whether arguments are positional, named or defaulted."""
        bound = self._signature.bind(*self._context_args, *args, **kwargs)
        bound.apply_defaults()
        encoded = {}
        for name, value in bound.arguments.items():
            with suppress(EncodingError):  # Only a default can fail here, and it is equal in every call.
                encoded[name] = json.loads(get_encoder(self._uses_django_values).encode(value))
        return json.dumps(encoded, sort_keys=True)

    @cached_property
    def _signature(self) -> inspect.Signature:
        # A decorator's wrapper is what gets called, and it may supply arguments itself. A wrapper that takes
        # only *args and **kwargs most likely forwards them, so the wrapped function's signature applies.
        return get_signature(inspect.unwrap(self._func, stop=_has_own_signature), follow_wrapped=False)

    def _validate_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        signature = self._signature
        try:
            signature.bind(*self._context_args, *args, **kwargs)
        except TypeError as error:
            signature_text = signature.format(quote_annotation_strings=False)
            raise TypeError(f"Cannot enqueue {self._task_name}: {error}. It takes {signature_text}.") from None

    def _format_encoding_error(self, error: EncodingError) -> str:
        """Return the message of `error`, naming the argument that cannot be encoded."""
        if not error.path:
            return error.format_message("the call")
        argument = error.path[0]
        name = self._get_argument_name(argument) if isinstance(argument, int) else argument
        return f"argument {error.format_message(name, skip=1)}"

    def _get_argument_name(self, argument_index: int) -> str:
        """Return the name of a positional argument, such as "order_id" or "args[1]"."""
        position = argument_index + len(self._context_args)
        parameters = list(self._signature.parameters.values())
        for index, parameter in enumerate(parameters[: position + 1]):
            if parameter.kind == parameter.VAR_POSITIONAL:
                return f"{parameter.name}[{position - index}]"
        return parameters[position].name
