import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qtest.triage.masking import mask
from qtest.triage.text import clean, clean_id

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
        "SyntaxError: Unexpected token: 'function'",
        "assert {'eos_token': '</s>', 'pad_token': '[PAD]'} == {}",
        "    password: str",
        "    api_key: Optional[str] = None",
        "    secret: ${{ secrets.DEPLOY }}",
        "assert token == 'expected'",
        "KeyError: 'conv.weight' in {'key': 'features.0.weight'}",
        "bypass=enabled, first_pass_rate=0.97",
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


@pytest.mark.parametrize("value", ["plainword", "s3cr3t!pw", "Zm9vYmFy"])
@pytest.mark.parametrize(
    "template",
    [
        "{{'db_password': '{}', 'port': 1}}",
        '{{"clientSecret":"{}"}}',
        '"{{\\"access_token\\": \\"{}\\"}}"',
        "Client(api_key='{}', retries=2)",
        "Client(token=b'{}')",
        "token      = '{}'",
        'api_key: str = "{}"',
        "os.environ['HF_TOKEN'] = '{}'",
        "environ({{'DB_PASS': '{}'}})",
        "[('X-Api-Key', '{}')]",
        '{{:secret => "{}"}}',
        "db:\n  password: {}\n  port: 1",
        "E     - auth_token: {}  # rotated",
        "X-Api-Key: {}",
        "<password>{}</password>",
        "https://api.example/v1?access_token={}&page=2",
        "login --client-secret={}",
        "Server=db;Pwd={};",
    ],
)
def test_a_named_secret_is_known_in_the_syntaxes_that_programs_print(template, value):
    masked = mask(template.format(value))
    assert masked == template.format("***") == mask(masked)


def masked_under(environment, text):
    script = "import sys; from qtest.triage.text import clean; print(clean(sys.argv[1]), end='')"
    return subprocess.check_output(
        [sys.executable, "-c", script, text], env=os.environ | environment, text=True
    )


def test_the_values_of_secret_variables_are_masked_in_any_spelling(tmp_path):
    environment = {
        "SERVICE_TOKEN": "correct horse/battery",
        "DATABASE_URL": "postgresql://ci:p%40ssw0rd@db/history",
        "LONG_API_KEY": "abcdefgh0123456789ijklmnopqr",
        "DB_PASSWORD": "marble",
        "POSTGRES_PASSWORD": "postgres",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
        "TOKENIZERS_PARALLELISM": "sometimes",
    }
    secret = "correct horse/battery correct%20horse%2Fbattery p@ssw0rd 'abcdefgh012...ijklmnopqr' marble"
    ordinary = f"marbles test_postgres.py {tmp_path} sometimes"
    assert masked_under(environment, f"{secret} {ordinary}") == f"*** *** *** '***...***' *** {ordinary}"


def test_neither_a_colour_nor_a_cut_saves_part_of_a_token():
    coloured = f"ghp_{BODY[:9]}\x1b[1m{BODY[9:]}\x1b[0m"
    for limit in range(10, 80):
        cleaned = clean(f"{'x' * 20} {coloured} {'y' * 20}", limit)
        assert len(cleaned) <= limit and BODY[:4] not in cleaned and clean(cleaned, limit) == cleaned


@pytest.mark.parametrize(
    "template",
    ["t[postgresql://ci:{}@db/a]", "t[password={}]", "t (token='{}')", "t[1-ghp_{}-password=abcdef]"],
)
def test_ids_that_differ_only_in_a_secret_stay_distinct(template):
    one, other = (clean_id(template.format(BODY + end)) for end in "ab")
    assert one != other and BODY not in one
    assert clean(one) == clean_id(one) == one and one[-1] == template[-1]
