"""Configures the codec for Django's values, and explains why a value cannot be encoded."""

from typing import Any

from django.db.models import Choices, Model, QuerySet
from django.utils.datastructures import MultiValueDict
from django.utils.functional import Promise
from django.utils.safestring import SafeString

from django_eddyq.conf import cache_per_settings, load_config
from django_eddyq.domain.codec import Encoder, EncodingError, LenientEncoder
from django_eddyq.domain.errors import InvalidValue


def _convert_django_value(value: Any) -> Any:
    """Convert one of Django's values to a plain one, or raise an EncodingError that says what to pass instead."""
    if type(value) is tuple:
        return value
    if isinstance(value, Choices):
        return value.value
    if isinstance(value, SafeString) or (isinstance(value, Promise) and hasattr(value, "casefold")):
        return "".join(str(value))
    if isinstance(value, Model):
        model_name = value._meta.object_name or ""
        article = "an" if model_name[0].lower() in "aeio" else "a"
        raise EncodingError(f"is {article} {model_name} instance", "Pass {}.pk and load it in the task.")
    if isinstance(value, QuerySet):
        raise EncodingError("is a QuerySet", 'Pass list({}.values_list("pk", flat=True)) instead.')
    if isinstance(value, MultiValueDict):
        raise EncodingError(f"is a {type(value).__name__}", "Pass {}.dict() or dict({}.lists()) instead.")
    return value


def _convert_django_value_leniently(value: Any) -> Any:
    # As in normalize_json, each key keeps its last value.
    return value.dict() if isinstance(value, MultiValueDict) else _convert_django_value(value)


@cache_per_settings
def get_encoder(uses_django_values: bool = False) -> Encoder:
    """Return the encoder. With `uses_django_values`, it accepts all that Django's Tasks framework accepts."""
    max_payload = load_config()[0].max_payload
    return (
        LenientEncoder(max_payload, _convert_django_value_leniently)
        if uses_django_values
        else Encoder(max_payload, _convert_django_value)
    )


def encode_value(value: Any, action: str, root: str, uses_django_values: bool = False) -> str:
    """Return `value` encoded, or raise InvalidValue("Cannot {action}: …"), in which the value is called `root`."""
    try:
        return get_encoder(uses_django_values).encode(value)
    except EncodingError as error:
        raise InvalidValue(f"Cannot {action}: {error.format_message(root)}") from None
