import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import masking as benchmark
from erstwhile.text.masking import count_masked, mask, mask_excerpt, mask_json, mask_start

SETS = ["first", "second", "third"]
VALUE = benchmark.made_up("{a20}", random.Random(1))
KEY_LINES = benchmark.made_up("{b64}\n{b64}\n{b64}\n{b20}", random.Random(2))
PRIVATE_KEY = f"-----BEGIN RSA PRIVATE KEY-----\n{KEY_LINES}\n-----END RSA PRIVATE KEY-----"


@pytest.mark.parametrize("value", [VALUE, "made-up-value-123"])
@pytest.mark.parametrize(
    "template",
    [
        "DB_PASS=V and more",
        "SECRET_KEY_BASE=V",
        "DB_PASSWORD_PROD=V",
        "STRIPE_KEY=V",
        'os.environ["API_KEY"] = "V"',
        'api_key: str = "V"',
        r"{\"password\": \"V\"}",
        "Cookie: sid=V",
        "| Service | Password | Owner |\n|---|:--|---|\n| wiki | none | ops |\n| grafana | `V` | ops |\n\nThe end.",
        "Service | API key\r\n--- | ---\r\nmaps | V",
        "**Password:**\n\n```text\nV\n```",
        "Login: admin / V.",
        "<password>V</password>",
        "ALTER ROLE app PASSWORD 'V';",
        "https://V@github.com/a/b.git",
        "https://hooks.slack.com/services/T000/B000/V",
        "- name: DB_PASSWORD\n  value: V",
        "GET /cb?token=V&page=2",
        '{"client_secret": "V", "id": 4}',
        "postgresql://app:V@db/main",
        "Authorization: Bearer V",
        "Server=db;Password=V;Encrypt=true",
    ],
)
def test_a_credential_is_masked_and_the_rest_kept(template, value):
    assert mask(template.replace("V", value)) == template.replace("V", "[masked]")


def test_a_value_that_starts_with_a_dollar_sign_is_masked_unless_it_is_a_variable():
    assert mask(f"password=${VALUE}") == "password=[masked]"
    assert mask("password=$DB_PASSWORD") == "password=$DB_PASSWORD"


@pytest.mark.parametrize("name", SETS)
def test_nearly_all_made_up_secrets_are_masked_also_inside_json(name):
    tried = list(benchmark.examples(name, seed=7, each=3))
    assert sum(benchmark.leaks(text, secret) for text, secret in tried) < 0.03 * len(tried)
    quoted = [(json.dumps({"text": text, "n": 1}), secret) for text, secret in tried]
    assert sum(benchmark.leaks(text, secret) for text, secret in quoted) < 0.03 * len(tried)
    assert all(json.loads(mask(text))["n"] == 1 for text, _ in quoted)
    assert all(mask(masked) == masked for masked in (mask(text) for text, _ in [*tried, *quoted]))


@pytest.mark.parametrize("name", SETS)
def test_text_that_only_resembles_a_credential_is_kept(name):
    texts = [*benchmark.ordinary(name), *map(json.dumps, benchmark.ordinary(name))]
    assert [mask(text) for text in texts] == texts


def test_a_private_key_is_masked_whole_or_in_part():
    assert mask(f"use {PRIVATE_KEY} here") == "use [masked] here"
    assert mask(json.dumps({"pem": PRIVATE_KEY})) == '{"pem": "[masked]"}'
    assert mask(PRIVATE_KEY[:100]) == "[masked]"
    assert mask_excerpt(f"{KEY_LINES}\n-----END RSA PRIVATE KEY-----\nThe end.") == "[masked]\nThe end."


def test_a_cut_exposes_no_part_of_a_secret():
    text = f"see ghp_{VALUE}{VALUE} here"
    assert [mask_start(text, most) for most in (12, 100)] == ["see [masked]", "see [masked] here"]


def test_json_is_masked_by_the_names_of_its_fields():
    value = {
        "a": [{"apiKey": "x y"}, {"name": "DB_PASSWORD", "value": "swordfish"}],
        "pin": {"password": 481516},
        f"ghp_{VALUE}{VALUE}": 1,
        "kept": {"tokens": "12", "max_token": 4096, "key": VALUE, "password": None},
    }
    masked = mask_json(value)
    assert masked == {
        "a": [{"apiKey": "[masked]"}, {"name": "DB_PASSWORD", "value": "[masked]"}],
        "pin": {"password": "[masked]"},
        "[masked]": 1,
        "kept": value["kept"],
    }
    assert (count_masked(value, masked), count_masked(masked, mask_json(masked))) == (4, 0)


PIECES = [
    *("password", "token", "api_key", "name", "value", "Cookie: ", "Bearer ", "curl -u ", "--", "<password>", "</"),
    *("=", ": ", ":", '"', "'", "`", "\\", " ", "\n", "|", "://", "@", ",", "{", "}", "(", "é", "\x00", "İ", "1234"),
    *(VALUE, "hunter22", "-----BEGIN PRIVATE KEY-----", "-----END PRIVATE KEY-----"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=10).map("".join)
VALUES = st.recursive(
    TEXTS | st.integers(-(10**6), 10**6) | st.floats(-1e9, 1e9) | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(PIECES[:5]) | TEXTS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(VALUES, st.sampled_from([{}, {"separators": (",", ":"), "ensure_ascii": False}, {"indent": 2}]))
def test_masking_keeps_json_text_valid_and_is_idempotent(value, style):
    masked = mask(json.dumps(value, **style))
    assert type(json.loads(masked)) is type(value)
    assert mask(masked) == masked
    assert mask_json(mask_json(value)) == mask_json(value)
