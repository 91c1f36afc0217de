"""Restores the secrets in arguments that were edited in masked form.

Each function compares three versions of a value: `stored` has the secrets, `masked` was displayed, and `edited` was
submitted. A mask that does not correspond to exactly one stored value raises ValueError.
"""

from typing import Any

from django.utils.translation import gettext as _

from django_eddyq.domain.masking import MASK

type Arguments = tuple[list[Any], dict[str, Any]]


def unmask_call(
    args: list[Any],
    kwargs: dict[str, Any],
    masked: tuple[list[Any], dict[str, Any], list[str]] = ([], {}, []),
    stored: Arguments = ([], {}),
) -> Arguments:
    """Return the edited `args` and `kwargs` with their secrets. `masked` is the result of `get_masked_call`."""
    masked_args, masked_kwargs, parameter_names = masked
    stored_args, stored_kwargs = stored
    # An index identifies a parameter, except within *args, whose name repeats and whose items may have been reordered.
    named_count = sum(parameter_names.count(name) == 1 for name in parameter_names)
    named_args = _unmask(
        dict(enumerate(args[:named_count])), dict(enumerate(masked_args)), dict(enumerate(stored_args))
    )
    variadic_args = _unmask(args[named_count:], masked_args[named_count:], stored_args[named_count:])
    return [*named_args.values(), *variadic_args], _unmask(kwargs, masked_kwargs, stored_kwargs)


def _has_mask(value: Any) -> bool:
    match value:
        case dict():
            return any(map(_has_mask, [*value, *value.values()]))
        case list():
            return any(map(_has_mask, value))
        case bytes():
            return MASK.encode() in value
        case str():
            return MASK in value
    return False


def _unmask(edited: Any, masked: Any, stored: Any) -> Any:
    if not _has_mask(edited):
        return edited
    if isinstance(edited, dict) and isinstance(masked, dict):
        return _unmask_dict(edited, masked, stored)
    if isinstance(edited, list) and isinstance(masked, list):
        if edited == masked or len(edited) == len(masked) == 1:
            return list(map(_unmask, edited, masked, stored, strict=True))
        return [_unmask(item, *_find_original_item(item, masked, stored)) for item in edited]
    if edited == masked:
        return stored
    raise ValueError(
        _("%s keeps a secret only where it was shown, and for the same task. Type the real value in its place.") % MASK
    )


def _unmask_dict(edited: dict[Any, Any], masked: dict[Any, Any], stored: dict[Any, Any]) -> dict[Any, Any]:
    # Masking keeps the order of keys, so a masked key corresponds to the stored key at the same index.
    stored_keys = dict(zip(masked, stored, strict=False))
    unmasked = {}
    for key, value in edited.items():
        stored_key = stored_keys.get(key)
        unmasked_key = _unmask(key, key if key in masked else None, stored_key)
        unmasked[unmasked_key] = _unmask(value, masked.get(key), stored.get(stored_key))
    return unmasked


def _find_original_item(item: Any, masked: list[Any], stored: list[Any]) -> tuple[Any, Any]:
    """Return the masked and the stored version of `item`, or (None, None) unless it equals exactly one masked item."""
    if not _has_mask(item):
        return None, None
    matches = [pair for pair in zip(masked, stored, strict=True) if pair[0] == item]
    return matches[0] if len(matches) == 1 else (None, None)
