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
from tests.github.scenes import MYPY, NETWORK, log, sections

PAGE = "docs/bot.md"


def load(name):
    return yaml.safe_load((ROOT / name).read_text("utf-8"))


ACTION = load("action.yml")
WORKFLOW = load(".github/workflows/comment.yml")
# YAML reads the key `on` as true.
TRIGGERS = True


def test_the_workflow_follows_the_pull_request_workflow_and_checks_out_only_trunk():
    assert WORKFLOW[TRIGGERS].keys() == {"workflow_run", "workflow_dispatch"}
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
        inputs = {name: each["default"] for name, each in ACTION["inputs"].items()} | inputs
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
    action(
        {"token": os.environ["GITHUB_TOKEN"], "history-branch": branch, "pull-request": "7", "rerun": "true"}
    )
    assert (tmp_path / "qtest-history").exists() == exists
    assert sections(github.comments[0]["body"]) == {"Infrastructure": 1}
    assert github.reruns == [["build"]]


def test_the_documented_workflow_asks_for_no_more_than_ours_without_reruns():
    [example] = map(yaml.safe_load, blocks(PAGE, "yaml"))
    assert example["permissions"] == WORKFLOW["permissions"] | {"actions": "read"}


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
