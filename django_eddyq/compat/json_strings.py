"""The undocumented C function behind `json.dumps` of a string, which is several times quicker when called directly."""

from json.encoder import encode_basestring_ascii as quote_json_string

__all__ = ["quote_json_string"]
