"""``qtest bot``: its options, its environment and the files that it reads."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from qtest.cli import main
from tests.github.scenes import WRONG, log, sections, status
from tests.github.world import WEB, junit, sha

QUARANTINE = f"""
[[entry]]
test = "tests/test_ops.py::TestOps::test_add"
config = "test"
signature = "{WRONG}"
reason = "Being fixed"
expires = 2999-01-01
"""


@pytest.fixture(autouse=True)
def failing(github, pull):
    github.run("fix").job("test", "failure", log(), junit(test_add=WRONG))


def test_a_dry_run_prints_the_comment_and_writes_nothing(github, bot, comment):
    printed = bot("--dry-run").stdout
    assert not github.sent("^(POST|PATCH|DELETE)")
    assert printed == comment() + "\n"


@pytest.mark.parametrize(
    "event",
    [
        {"workflow_run": {"head_sha": sha("head"), "pull_requests": []}},
        {"pull_request": {"head": {"sha": sha("head")}}},
        {"check_suite": {"head_sha": sha("head")}},
        {"sha": sha("head")},
    ],
)
def test_the_commit_comes_from_the_event(comment, monkeypatch, tmp_path, event):
    (tmp_path / "event.json").write_text(json.dumps(event))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    assert sections(comment(target=[])) == {"New": 1}


def test_a_number_can_name_the_pull_request(comment):
    assert sections(comment(target=["--pr", "7"])) == {"New": 1}


def test_the_kept_folder_can_be_triaged_again(bot, tmp_path):
    bot("--out", tmp_path)
    result = CliRunner().invoke(main, ["triage", str(tmp_path / "7/head"), "--format", "json"])
    assert [failure["headline"] for failure in json.loads(result.stdout)["failures"]] == [WRONG]
    assert "not empty" in bot("--out", tmp_path, exit_code=2).stderr


def test_nothing_that_is_posted_printed_or_kept_holds_a_secret(github, bot, monkeypatch, tmp_path):
    secret = "ghp_" + "s3cr3t" * 6
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    github.trunk_files["qtest.toml"] = "[bot]\nstatus = true\nannotations = true"
    github.issues.append({"state": "open", "labels": ["ci-incident"], "title": secret, "html_url": WEB})
    github.statuses.append(
        (sha("head"), {"context": secret, "state": "error", "target_url": f"{WEB}?t={secret}"})
    )
    properties = '<properties><property name="DB_PASSWORD" value="s3cr3ts3cr3t"/></properties>'
    report = junit(**{f"test_login[{secret}]": 'KeyError: {"password": "s3cr3ts3cr3t"}'})
    report = report.replace("<testcase", f"{properties}<!-- {secret} --><testcase")
    entry = {"name": secret, "config": secret, "conclusion": "failure", "journal": secret}
    for branch in ("main", "fix"):
        run = github.run(branch, workflow="login")
        run.job(f"login {secret}", "failure", log(f"error: {secret} is refused"), steps={secret: "failure"})
        run.artifact(f"junit-{secret}", {f"{secret}.xml": report, "cut.xml": f"<testsuite>{secret}"})
        run.artifact(f"lost-{secret}", b"", expired=True)
        folder = {"run.json": json.dumps({"id": 1, "commit": "abc", "jobs": [entry]})}
        run.artifact("run", folder | {secret: f'{{"event": "{secret}"}}\n{secret}'})

    output = bot("--out", tmp_path / "out").output

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".md", ".json", ".jsonl", ".log", ".xml"}
    written = [
        output,
        github.comments,
        github.statuses[1:],
        github.check_runs,
        files,
        *map(Path.read_bytes, files),
    ]
    assert not [each for each in written if "s3cr3t" in str(each)]


def test_a_failure_names_its_owner_from_the_default_branch_without_a_mention(github, comment):
    github.trunk_files |= {".github/CODEOWNERS": "tests/ @acme/kernels", "tests/test_ops.py": ""}
    assert "`@acme/kernels`" in comment()


def test_the_default_branchs_quarantine_counts(github, comment):
    github.trunk_files["quarantine.toml"] = QUARANTINE
    body = comment()
    assert (status(body), sections(body)) == ("pass", {"Quarantined": 1})


def test_a_change_cannot_excuse_itself_even_if_it_is_checked_out(github, comment, monkeypatch, tmp_path):
    (tmp_path / "quarantine.toml").write_text(QUARANTINE)
    (tmp_path / "qtest.toml").write_text('unstable_jobs = ["*"]')
    monkeypatch.chdir(tmp_path)
    github.pull(7, "fix", files=["quarantine.toml", "qtest.toml"])
    body = comment()
    assert sections(body) == {"New": 1}
    assert "Edits to `quarantine.toml` count once they are merged." in body


def test_a_configuration_can_be_tried_before_it_is_merged(bot, tmp_path):
    (tmp_path / "trial.toml").write_text('unstable_jobs = ["test"]')
    assert status(bot("--dry-run", "--config", tmp_path / "trial.toml").stdout) == "pass"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[bot]\nmax_rerun = 1", "unknown field `max_rerun`"),
        ("[bot]\nmax_reruns = 99", "<= 10"),
        ("[bot", "TOML"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(github, bot, text, message):
    github.trunk_files["qtest.toml"] = text
    error = bot(exit_code=2).stderr
    assert "qtest.toml on main" in error
    assert message in error


@pytest.mark.parametrize(
    ("target", "environment", "message"),
    [
        ([], {}, "give --sha or --pr"),
        (["--sha", "abc1234"], {}, "not a full commit hash"),
        (["--sha", sha("head"), "--pr", "7"], {}, "not both"),
        (["--pr", "8"], {}, "404"),
        (["--pr", "7"], {"GITHUB_TOKEN": ""}, "no token"),
        (["--pr", "7"], {"GITHUB_TOKEN": "two\nlines"}, "characters that no token has"),
        (["--pr", "7"], {"GITHUB_REPOSITORY": "quant"}, "not like OWNER/NAME"),
        (["--pr", "7"], {"GITHUB_API_URL": "127.0.0.1/api"}, "is not like https://"),
        ([], {"GITHUB_EVENT_PATH": __file__}, "test_command.py: not valid JSON"),
    ],
)
def test_wrong_usage_gets_a_message(bot, monkeypatch, target, environment, message):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert message in bot(target=target, exit_code=2).stderr


def test_it_runs_as_a_process_without_torch(github):
    script = "import sys; sys.modules['torch'] = None; from qtest.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, "bot", "--pr", "7"], check=True, capture_output=True)
    assert sections(github.comments[0]["body"]) == {"New": 1}
