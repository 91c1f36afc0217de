import re
import time
from uuid import UUID

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_eddyq.conf import get_config
from django_eddyq.domain.masking import (
    MASK,
    extract_argument_secrets,
    is_secret_name,
    mask_arguments,
    mask_text,
    mask_value,
)

SECRET_NAME_EXAMPLES = """password PASSWORD new_password2 passwd db_pass api API_URL apiKey APIKey apikey X-Api-Key
    key ssh_keys privatekey auth oauth basicAuth Authorization access_token csrftoken client_secret signature
    HTTP_COOKIE credentials otp cvv"""
ORDINARY_NAME_EXAMPLES = (
    "author author_id authority monkey turkey keyword keyboard capital rapid passenger bypass secretary tokenizer"
)


def test_names_are_classified_by_their_words():
    assert [name for name in SECRET_NAME_EXAMPLES.split() if not is_secret_name(name)] == []
    assert [name for name in ORDINARY_NAME_EXAMPLES.split() if is_secret_name(name)] == []


def test_arguments_are_masked_by_parameter_and_by_nested_key():
    args = ["ann", "hunter2", {"headers": [{"Authorization": "Bearer abcd", "Accept": "*/*"}]}]
    kwargs = {"token": {"id": UUID(int=5), "raw": b"\xffkey", "live": True, "note": None}, "author": "bob"}
    names = ["user", "password"]
    assert mask_arguments(args, kwargs, names) == (
        ["ann", MASK, {"headers": [{"Authorization": MASK, "Accept": "*/*"}]}],
        {"token": MASK, "author": "bob"},
    )
    assert extract_argument_secrets(args, kwargs, names) == ["hunter2", "Bearer abcd", str(UUID(int=5)), r"\xffkey"]
    assert args[2]["headers"][0]["Authorization"] == "Bearer abcd"


def test_there_may_be_more_names_than_arguments_or_none():
    assert mask_arguments(["a"], {}, ["user", "password"]) == (["a"], {})
    assert mask_arguments(["a", "b"], {}, []) == (["a", "b"], {})


def test_values_keep_all_but_their_secrets():
    value = [1, None, {"secret": 1, "url": "redis://:pw@host/0"}]
    assert mask_value(value) == [1, None, {"secret": MASK, "url": f"redis://:{MASK}@host/0"}]


@pytest.mark.parametrize(
    "template, secret",
    [
        ("Cannot reach redis://user:{}@host:6379/0.", "pw"),
        ("redis://:{}@host", "p@ss:w"),
        ("postgres://ann@example.com:{}@host/db", "a/b+c"),
        ("unix:///run/redis.sock?password={}&db=0", "p,w"),
        ("host=db password={} user=ann", "'two \\' words'"),
        ("connect(PASSWORD={}, port=1)", "abc"),
        ("{{'api_key': {}, 'n': 1}}", "'abc'"),
        ("404 for https://example.com/?access_token={}", "abc.def"),
    ],
)
def test_passwords_in_text_are_masked(template, secret):
    assert mask_text(template.format(secret)) == template.format(MASK)


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com:8000/@ann",
        "redis://[::1]:6379/0 told ann@example.com",
        "sorted(rows, key=len)",
        "if token==other:",
        'password authentication failed for user "ann"',
    ],
)
def test_other_text_is_unchanged(text):
    assert mask_text(text) == text


def test_given_secrets_are_masked_however_they_were_quoted():
    secret = "a b/\\\n\ud800"
    text = f"{secret} {secret!r} a%20b%2F%5C%0A%5Cud800 abcd abcdef line 12"
    assert mask_text(text, [secret, "abcd", "abcdef", "12", ""]) == f"{MASK} '{MASK}' {MASK} {MASK} {MASK} line 12"


@pytest.mark.parametrize("fragment", ["://a:", "token=,", 'token="\\', "aA"])
def test_long_text_takes_linear_time(fragment):
    start_time = time.process_time()
    mask_value({fragment * 20_000: fragment * 20_000})
    assert time.process_time() - start_time < 2


@pytest.mark.parametrize("setting", ["iban|^s{1,2}n$", " IBAN, ssn, ", ["iban", "ssn"], re.compile("iban|ssn")])
def test_the_setting_replaces_the_names(configure, setting):
    configure(SECRET_NAMES=setting)
    masked = mask_value({"iban": 1, "ssn": 2, "key": 3}, get_config().secret_names)
    assert masked == {"iban": MASK, "ssn": MASK, "key": 3}


@pytest.mark.parametrize("setting, expected", [(False, 1), ("off", 1), (True, MASK), ("", MASK)])
def test_the_setting_takes_a_flag(configure, setting, expected):
    configure(SECRET_NAMES=setting)
    assert mask_value({"key": 1}, get_config().secret_names) == {"key": expected}


@pytest.mark.parametrize("setting", ["(", 7, [], ["a", " "]])
def test_a_bad_setting_is_named(configure, setting):
    configure(SECRET_NAMES=setting)
    with pytest.raises(ImproperlyConfigured, match="SECRET_NAMES.*regular expression"):
        get_config()
