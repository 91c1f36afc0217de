"""Form fields that read values with the same parsers as the settings and the API."""

from collections.abc import Callable
from typing import Any

from django import forms
from django.utils.text import capfirst

from django_eddyq.conf.passwords import format_masked_error


def to_validation_error(error: Exception) -> forms.ValidationError:
    return forms.ValidationError(capfirst(format_masked_error(error)))


class ParsedField(forms.CharField):
    """A text field whose cleaned value is `parse(text, label)`, or None if it is empty."""

    def __init__(
        self, parse: Callable[[str, str], Any], *, placeholder: Any = "", datalist_id: str = "", **kwargs: Any
    ) -> None:
        attrs = {"autocomplete": "off", "autocapitalize": "none", "spellcheck": "false"}
        if placeholder != "":
            attrs["placeholder"] = placeholder
        if datalist_id:
            attrs["list"] = datalist_id
        kwargs.setdefault("widget", forms.TextInput(attrs))
        super().__init__(**{"required": False, **kwargs})
        self.parse = parse

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return self.parse(text, str(self.label)) if text else None
        except ValueError as error:
            raise to_validation_error(error) from None


class Form(forms.Form):
    required_css_class = "required"
