"""Nothing that a run writes or prints holds a secret."""

import os

import pytest

from qtest.protocol.journal import encode
from qtest.protocol.words import masked, resupplied
from qtest.runner.session.log import Log
from qtest.triage.errors import InputError
from qtest.triage.formats import events
from qtest.triage.model.results import Error, Outcome, Try
from qtest.triage.readers.journal import read_journal
from tests.runner.project import BIN

TOKENS = [f"ghp_{letter * 4}{'A1b2C3d4' * 4}" for letter in "xy"]
PLANTED = [*TOKENS, "from-the-option", "from-the-conftest", "from-the-shell"]
SUITE = f"""
@pytest.mark.parametrize("token", {TOKENS})
def test_id(token): assert token.startswith("ghp_x") and nth_time("id") > 1

def test_prints(request):
    print(os.environ["SERVICE_TOKEN"], os.environ["LOADED_PASSWORD"])
    assert 0

def test_crash(record_property):
    record_property("op", {TOKENS[0]!r})
    os.write(2, os.environ["LOADED_PASSWORD"].encode())
    segfault()
"""


def test_secrets_stay_out_of_the_run_folder_the_plan_and_the_terminal(project):
    conftest = "os.environ['LOADED_PASSWORD'] = 'from-the-' + 'conftest'\n"
    project.write(conftest + "def pytest_addoption(parser): parser.addoption('--api-key')", "conftest.py")
    project.write(SUITE)
    option, shell = ("--api-key", "from-the-option"), {"SERVICE_TOKEN": "from-the-shell"}
    project.qtest("plan", "--shards=1", "--out=plan.json", *option, ".", **shell)
    run = project.run("--plan=plan.json", "--replay-budget=0", "-v", *option, paths=(), retries=1, **shell)
    written = [path.read_text() for path in (*run.folder.iterdir(), project.root / "plan.json")]
    everything = "".join((*written, run.process.stdout, run.process.stderr))
    assert [secret for secret in PLANTED if secret in everything] == []

    cases = {name: failure for name, failure in run.failures.items() if name.startswith("test_id[")}
    assert sorted(failure["tries"] for failure in cases.values()) == [["failed"] * 2, ["failed", "passed"]]
    command = next(iter(cases.values()))["reproduce"]
    assert "stands for a secret" in command
    assert "1 failed, 1 passed" in project.call("sh", "-c", command, PATH=BIN).stdout


def test_masked_option_has_to_be_given_again():
    stored = masked(["--token", "made-up-1234", "-o", "password=made-up-5678", "-x", "tests"])
    assert stored == ("--token=***", "-o", "password=***", "-x", "tests")
    assert resupplied(stored, ["--token=a", "-ob=c"], "plan") == ("-x", "tests", "--token=a", "-ob=c")
    with pytest.raises(InputError, match="plan: a secret in the argument --token was not stored"):
        resupplied(stored, [], "plan")


def test_log_masks_secrets_wherever_their_writes_are_cut(tmp_path):
    key = "-----BEGIN PRIVATE KEY-----\nbody-of-the-key\n-----END PRIVATE KEY-----"
    content = f"a {TOKENS[0]} b\n{key}\nend".encode()
    with open(tmp_path / "raw", "a+b") as raw:
        log = Log(raw, tmp_path / "log", print)
        for byte in content:
            os.write(raw.fileno(), bytes([byte]))
            log.follow()
        log.finish()
    assert (tmp_path / "log").read_text() == f"a *** b\n{key.replace('body-of-the-key', '***')}\nend"


def test_journal_of_version_1_is_cleaned_as_it_is_read(tmp_path):
    tests = [f"test_it.py::test[{token}]" for token in TOKENS]
    failed = Try(Outcome.FAILED, errors=(Error(TOKENS[0], TOKENS[0], TOKENS[0]),), output=TOKENS[0])
    lines = [
        events.Opened(1),
        events.Collected(tuple(tests)),
        events.Tried("1", tests[0], failed, {"op": TOKENS[0]}),
        events.Tried("1", tests[1], Try(Outcome.PASSED)),
        events.Closed(),
    ]
    (tmp_path / "journal").write_bytes(b"".join(map(encode, lines)))
    results = read_journal(tmp_path / "journal")
    assert "A1b2" not in repr(results) and results.expected == {*results.passed, *results.tries}
    assert len(results) == 2
