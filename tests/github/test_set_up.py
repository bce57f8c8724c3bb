"""The action, the comment workflow and the examples of docs/bot.md."""

import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from qtest.triage.config import convert
from qtest.triage.github.settings import Settings
from tests.docs import ROOT, blocks
from tests.github.scenes import BROKEN, MYPY, NETWORK, log, record_trunk, sections

PAGE = "docs/bot.md"


def load(name):
    return yaml.safe_load((ROOT / name).read_text("utf-8"))


ACTION = load("action.yml")
WORKFLOW = load(".github/workflows/comment.yml")
# YAML reads the key `on` as true.
TRIGGERS = True


def test_the_workflow_follows_the_pull_request_workflow_and_checks_out_only_trunk():
    assert WORKFLOW[TRIGGERS].keys() == {
        "workflow_run",
        "check_run",
        "status",
        "schedule",
        "workflow_dispatch",
    }
    assert WORKFLOW[TRIGGERS]["workflow_run"]["workflows"] == [
        load(".github/workflows/pull-request.yml")["name"]
    ]
    checkout, action = WORKFLOW["jobs"]["comment"]["steps"]
    assert checkout["with"]["ref"] == "${{ github.event.repository.default_branch }}"
    assert action["uses"] == "./"
    assert action["with"].keys() <= ACTION["inputs"].keys()


def test_no_expression_is_pasted_into_a_script():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]


@pytest.fixture
def action(github, pull, tmp_path, monkeypatch):
    """Runs the action's scripts after the installation, with a folder in place of GitHub's git host."""
    (tmp_path / "qtest-bot").symlink_to(Path(sys.executable).parent.parent)
    remote = tmp_path / "host/acme/quant"
    git = ["git", "-C", remote, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    subprocess.run(["git", "init", "--quiet", "--initial-branch", "data", remote], check=True)
    subprocess.run([*git, "commit", "--quiet", "--allow-empty", "--message", "Start"], check=True)
    monkeypatch.setenv("GITHUB_SERVER_URL", (tmp_path / "host").as_uri())

    def run(inputs):
        given = {"token": os.environ["GITHUB_TOKEN"], "pull-request": "7"}
        inputs = {name: each["default"] for name, each in ACTION["inputs"].items()} | given | inputs
        values = {f"${{{{ inputs.{name} }}}}": value for name, value in inputs.items()}
        for step in ACTION["runs"]["steps"][2:]:
            variables = os.environ | {name: values[expression] for name, expression in step["env"].items()}
            subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]], cwd=tmp_path, env=variables, check=True
            )

    return run


@pytest.mark.parametrize(("branch", "exists"), [("data", True), ("not yet; exit 1", False)])
def test_the_actions_scripts_fetch_the_history_and_run_the_bot(github, action, tmp_path, branch, exists):
    github.run("fix").job("build", "failure", log(NETWORK))
    action({"history-branch": branch, "rerun": "true", "wait": "0"})
    assert (tmp_path / "qtest-history").exists() == exists
    assert sections(github.comments[0]["body"]) == {"Infrastructure": 1}
    assert github.reruns == [["build"]]


def test_the_action_reads_a_history_from_a_database(github, bot, action, tmp_path):
    for branch in ("main", "fix"):
        github.run(branch).job(*BROKEN)
    database = f"sqlite:///{tmp_path}/history.db"
    record_trunk(bot, tmp_path, database)
    del github.runs[0]
    action({"history": database})
    assert sections(github.comments[0]["body"]) == {"Broken on trunk": 1}


def test_the_documented_workflow_is_ours_and_its_permissions_suffice(github, pull, comment):
    [example] = map(yaml.safe_load, blocks(PAGE, "yaml"))
    assert example[TRIGGERS].keys() == WORKFLOW[TRIGGERS].keys() - {"workflow_dispatch"}
    assert example["permissions"] == WORKFLOW["permissions"]
    assert example["jobs"]["comment"]["steps"][0]["with"] == {"rerun": True}
    github.permissions = example["permissions"]
    github.trunk_files["qtest.toml"] = "[bot]\nstatus = true"
    github.run("fix").job(
        "build", "failure", steps={}, annotation="The runner lost communication with the server."
    )
    assert "could not" not in comment("--rerun").lower()
    assert (len(github.reruns), len(github.statuses)) == (1, 1)


def test_the_documented_command_works(github, pull, bot):
    github.run("fix").job("types", "failure", log(MYPY))
    [command] = blocks(PAGE, "sh")
    assert sections(bot(target=shlex.split(command)[2:]).stdout) == {"New": 1}


def test_the_documented_defaults_are_the_defaults():
    table = tomllib.loads(blocks(PAGE, "toml")[0])["bot"]
    assert convert(table, Settings, PAGE) == Settings()
    assert {*table, "configs"} == set(Settings.__struct_fields__)


def test_the_documented_configuration_works(github, pull, comment):
    github.trunk_files["qtest.toml"] = blocks(PAGE, "toml")[1]
    base, head = github.run("main"), github.run("fix")
    base.job("deploy")
    base.job("test (x86, 1)", "failure", log(MYPY))
    head.job("test (x86, 2)", "failure", log(MYPY))
    head.job("rocm", "failure", log(MYPY))
    assert sections(comment()) == {"Broken on trunk": 1, "Quarantined": 1}
