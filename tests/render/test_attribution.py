"""Owners and suspect commits, in a real repository."""

import json
import subprocess
from pathlib import Path

import pytest

from qtest.triage.assess import assess
from qtest.triage.assess.attribution import attributed
from qtest.triage.assess.owners import Owners, owners_here
from qtest.triage.assess.suspects import suspects
from qtest.triage.history import open_history
from qtest.triage.render import render
from tests.render.test_markdown import ACTIVE, Page
from tests.triage.build import OTHER, PASS, TEST, change, fail, job, trunk

RULES = """\
*  @everyone
[unclosed @nobody
/tests/  @acme/testing  ci@acme.example  # ask @somebody first
/tests/free/
"""


def git(*arguments):
    identity = ["-c", "user.name=A. Author", "-c", "user.email=a@acme.example", "-c", "commit.gpgsign=false"]
    return subprocess.run(
        ["git", *identity, *arguments], check=True, capture_output=True, text=True
    ).stdout.strip()


@pytest.fixture
def commits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GIT_AUTHOR_NAME", raising=False)
    git("init")
    Path("CODEOWNERS").write_text(RULES)
    for number in range(4):
        git("commit", "--allow-empty", "--message", f"Step {number} for @reviewer")
    return git("rev-list", "--reverse", "HEAD").split()


@pytest.mark.parametrize(
    ("file", "owners"),
    [
        ("tests/test_a.py", ("@acme/testing", "ci@acme.example")),
        ("tests/free/test_a.py", ()),
        ("test_header.py", ("@everyone", "oncall: quantization")),
        ("com.acme.CartTest", ()),
        ("../elsewhere/test_a.py", ()),
    ],
)
@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_owners(file, owners, saved):
    files = {
        ".github/CODEOWNERS": saved(RULES),
        "CODEOWNERS": saved("* @ignored"),
        "test_header.py": saved('# Owner(s): ["oncall: quantization", "module: unknown"]\n'),
    }
    assert Owners(files.get).of(file) == owners


def test_ids_may_start_from_this_folder_or_one_above(commits, monkeypatch):
    Path("tests").mkdir()
    Path("tests/test_a.py").touch()
    monkeypatch.chdir("tests")
    assert owners_here().of("test_a.py")[0] == owners_here().of("tests/test_a.py")[0] == "@acme/testing"


def judged(run, commits):
    history = open_history(None)
    for number, tries in ((0, [PASS]), (2, [fail()])):
        history.record(trunk(number, job({TEST: tries, OTHER: [PASS]}), commit=commits[number]))
    return attributed(assess(run, history=history), history)


def test_a_test_that_is_broken_on_trunk_names_its_owner_and_suspects_without_notifying(commits):
    report = judged(change(job({TEST: [fail()], OTHER: [fail()]}), base=commits[2]), commits)
    failures = {each["test"]: each for each in json.loads(render(report, "json"))["failures"]}
    assert [each["sha"] for each in failures[TEST]["suspects"]] == [commits[2], commits[1]]
    assert not failures[OTHER]["suspects"]
    for output_format in ("text", "markdown", "html"):
        for text in ("@acme/testing", "Step 1 for @reviewer", "A. Author"):
            assert text in render(report, output_format)
    assert not ACTIVE.search(Page(render(report, "markdown")).prose)


def test_a_trunk_run_suspects_the_commits_since_its_base(commits):
    run = trunk(3, job({TEST: [PASS], OTHER: [fail()]}), commit=commits[3], base=commits[2])
    assert [commit.sha for commit in judged(run, commits).failures[0].suspects] == [commits[3]]


@pytest.mark.parametrize("last_good", [None, "f" * 40, "--output=written"])
def test_a_range_that_git_lacks_has_no_suspects(commits, last_good):
    assert suspects(last_good, commits[1]) == ()
    assert sorted(path.name for path in Path().iterdir()) == [".git", "CODEOWNERS"]
