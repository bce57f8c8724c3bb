import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtest.triage.masking import mask

# Put together here, so that no scanner takes this file for a leak.
BODY = "a1B2c3D4" * 5
TOKENS = [
    *(prefix + BODY for prefix in ("ghp_", "ghs_", "github_pat_11A_", "glpat-", "hf_", "npm_", "pypi-AgE")),
    *(prefix + BODY for prefix in ("xoxb-12-", "sk-proj-", "sk_live_", "dckr_pat_")),
    "AKIA" + "A1B2" * 4,
    "AIza" + BODY[:35],
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"ghs_123_eyJ{BODY}.{BODY}.{BODY}",
]


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_is_known_by_its_shape(token):
    assert mask(f"got '{token}' instead") == "got '***' instead"


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://ci:{}@db.example/history",
        "https://x-access-token:{}@git.example/a.git",
        "https://store.example/log?sv=1&sig={}&se=2",
        "https://store.example/log?X-Amz-Signature={}",
        "Authorization: Basic {}",
        "{{'authorization': 'Bearer {}'}}",
        "AWS_SECRET_ACCESS_KEY={} make",
        "  NPM_TOKEN: {}",
        "upload --password {} dist",
        "connect(password='{}')",
        '{{"api_key": "{}"}}',
        "host=db password={} port=1",
    ],
)
def test_a_secret_is_known_by_what_introduces_it(template):
    assert mask(template.format("hunter2hunter2")) == template.format("***")


def test_a_private_key_is_masked_even_if_it_is_cut_off():
    assert BODY not in mask(f"{BODY * 2}\n-----END PRIVATE KEY-----")
    start = "-----BEGIN RSA PRIVATE KEY-----"
    assert mask(f"{start}\nabc\ndef") == f"{start}\n***\n***"
    assert (
        mask(f"{start}\\nabc\\n-----END RSA PRIVATE KEY----- ok")
        == f"{start}***-----END RSA PRIVATE KEY----- ok"
    )


@pytest.mark.parametrize(
    "text",
    [
        "tests/test_auth.py::test_token_expiry[password-reset]",
        "tests/test_auth.py::TestToken::test_refresh_after_30_days",
        "pytest tests/test_auth.py::test_token::case_1234567890",
        "token = tokens[0]",
        "token = tokenizer_v2.encode(text)",
        "SyntaxError: Unexpected token: '<'",
        "KeyError: 'GITHUB_TOKEN'",
        "pad_token=50256, max_tokens=1234567890123",
        "--token $TOKEN",
        "INVALID_TOKEN: expired",
        "error: --password requires a value",
        "https://example.org:8080/a@b and git@example.org:a/b.git",
        "9919fd9c445f4ef6739ec0eaef1926c77b9111df",
        "task-runner-with-a-very-long-descriptive-name-0123456789",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask(text) == text


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.text(), st.sampled_from(TOKENS), st.text())
def test_no_surroundings_hide_a_token(before, token, after):
    masked = mask(f"{before} {token} {after}")
    assert token not in masked
    assert mask(masked) == masked
