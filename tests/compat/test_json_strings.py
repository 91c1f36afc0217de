import json

import pytest

from django_eddyq.compat.json_strings import quote_json_string


@pytest.mark.parametrize("text", ["", 'a "quote", a \\ and a /', "\t\n\x00", "é\U0001f600\ud800"])
def test_quoting_equals_json_dumps(text):
    assert quote_json_string(text) == json.dumps(text)
