"""The undocumented function that domain/codec.py imports directly, because the domain layer cannot import compat."""

import json
from json.encoder import encode_basestring_ascii


def test_encode_basestring_ascii_matches_json_dumps():
    text = 'a"\\/\n\x00\x7fé😀'
    assert encode_basestring_ascii(text) == json.dumps(text)
