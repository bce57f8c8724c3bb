"""The workflows pass actionlint, and their own commands work against a local bare repository."""

import json
import re
import shutil
import subprocess
import tarfile
from fnmatch import fnmatch

import pytest
import yaml

from tests.docs import ROOT
from tests.runner.project import BIN, Project, passing

WORKFLOWS = ROOT / ".github" / "workflows"
INSTALL = "./.github/actions/install"
NIGHT = {"SHARDS": "2", "REQUIRE": "--qtest-require-backends"}
CELL = {"torch": "2.13.0", "cpu": "x86"}


def test_actionlint():
    done = subprocess.run(["actionlint", *WORKFLOWS.glob("*.yml")], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_no_action_is_one_that_needs_node_20():
    oldest = {
        "checkout": 5,
        "setup-python": 6,
        "upload-artifact": 6,
        "download-artifact": 7,
        "deploy-pages": 5,
    }
    text = "".join(path.read_text() for path in (ROOT / "action.yml", *(ROOT / ".github").rglob("*.yml")))
    used = set(re.findall(r"uses: actions/([\w-]+)@v(\d+)", text))
    assert {name for name, version in used if int(version) >= oldest[name]} == oldest.keys()
    assert len(used) == len(oldest)


@pytest.fixture
def origin(project, tmp_path):
    project.write(passing(7) + "def test_broken(): assert 'BROKEN' not in os.environ", "suites/test_it.py")
    shutil.copytree(ROOT / ".github", project.root / ".github")
    project.commit()
    project.git("clone", "--quiet", "--bare", ".", tmp_path / "origin.git")
    return tmp_path / "origin.git"


def check_out(origin, folder):
    host = Project(folder)
    shutil.rmtree(folder)
    subprocess.run(["git", "clone", "--quiet", "--depth=1", origin.as_uri(), folder], check=True)
    return host


class Actions:
    """Plays a workflow's steps as GitHub would, on a tiny project in place of the suites."""

    def __init__(self, name, origin, folder, event_name, **variables):
        self.workflow = yaml.safe_load((WORKFLOWS / name).read_text())
        self.origin, self.folder = origin, folder
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        (folder / "event.json").write_text(json.dumps({"repository": {"default_branch": "main"}}))
        github = {
            "ACTIONS": "true",
            "EVENT_NAME": event_name,
            "REF": "refs/heads/main",
            "RUN_ID": folder.name,
        }
        github["SHA"] = subprocess.check_output(["git", "rev-parse", "main"], cwd=origin, text=True).strip()
        github |= {"EVENT_PATH": folder / "event.json", "STEP_SUMMARY": folder / "summary.md"}
        self.variables = {f"GITHUB_{key}": str(value) for key, value in github.items()} | variables

    def job(self, name, attempt=1, **matrix):
        """The result of each command."""
        context = {"github.run_attempt": attempt} | {f"matrix.{key}": value for key, value in matrix.items()}
        text = json.dumps(self.workflow["jobs"][name]["steps"])
        steps = json.loads(re.sub(r"\$\{\{ ([\w.]+) \}\}", lambda found: str(context[found[1]]), text))
        host = check_out(self.origin, self.folder / "-".join(map(str, (name, attempt, *matrix.values()))))
        return [done for step in steps if (done := self._step(step, host, attempt))][1:]

    def _step(self, step, host, attempt):
        uses, options = step.get("uses", ""), step.get("with", {})
        if uses == INSTALL:
            step = yaml.safe_load((ROOT / INSTALL / "action.yml").read_text())["runs"]["steps"][-1]
        if "run" in step and not step.get("if", "").startswith("matrix."):
            return host.call(
                "bash", "-ec", step["run"], PATH=BIN, GITHUB_RUN_ATTEMPT=str(attempt), **self.variables
            )
        if "upload-artifact" in uses:
            source, target = host.root / options["path"], self.artifacts / options["name"]
            target.mkdir()
            shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copy(
                source, target
            )
        elif "download-artifact" in uses:
            for artifact in self.artifacts.iterdir():
                if artifact.name == options.get("name"):
                    shutil.copytree(artifact, host.root, dirs_exist_ok=True)
                elif fnmatch(artifact.name, options.get("pattern", "")):
                    shutil.copytree(artifact, host.root / options["path"] / artifact.name)
        return None


def recordings(origin):
    return int(subprocess.check_output(["git", "rev-list", "--count", "qtest-history"], cwd=origin))


def codes(results):
    return [done.returncode for done in results]


def test_two_nights_with_a_rerun(origin, tmp_path):
    first = Actions("nightly.yml", origin, tmp_path / "1", "schedule", BROKEN="1", **NIGHT)
    matrix = first.workflow["jobs"]["suites"]["strategy"]["matrix"]
    assert matrix["shard"] == list(range(1, first.workflow["env"]["SHARDS"] + 1))
    assert matrix == first.workflow["jobs"]["plan"]["strategy"]["matrix"] | {"shard": matrix["shard"]}
    (planned,) = first.job("plan", **CELL)
    assert "without durations" in planned.stdout
    shards = {shard: codes(first.job("suites", shard=shard, **CELL)) for shard in (1, 2)}
    assert sorted(shards.values()) == [[0], [1]]
    del first.variables["BROKEN"]
    assert codes(first.job("suites", attempt=2, shard=max(shards, key=shards.get), **CELL)) == [0]
    assert codes(first.job("report")) == [0, 0]
    summary = (tmp_path / "1" / "summary.md").read_text()
    assert "test_broken" in summary and "flaky" in summary.lower()

    second = Actions("nightly.yml", origin, tmp_path / "2", "schedule", **NIGHT)
    (planned,) = second.job("plan", **CELL)
    assert "each of about" in planned.stdout
    assert codes(second.job("suites", shard=1, **CELL)) == [0]
    assert codes(second.job("report")) == [1, 0]  # The second shard never reported.
    assert recordings(origin) == 2
    assert codes(second.job("trends")) == [0]
    with tarfile.open(second.artifacts / "github-pages/artifact.tar") as site:
        assert b"test_broken" in site.extractfile("./index.html").read()


def test_push_to_main_is_recorded(origin, tmp_path):
    push = Actions("pull-request.yml", origin, tmp_path / "1", "push")
    assert [codes(push.job("suites", torch="2.13.0", shard=shard)) for shard in (1, 2)] == [[0], [0]]
    (recorded,) = push.job("record")
    assert recorded.returncode == 0 and ": recorded" in recorded.stdout


def test_history_branch_keeps_what_another_job_pushed_meanwhile(origin, tmp_path):
    hosts = [check_out(origin, tmp_path / name) for name in ("one", "two", "three")]

    def history_branch(host, action):
        return host.call(".github/history-branch", action, "history").returncode

    for host in hosts[:2]:
        assert history_branch(host, "fetch") == 0
        (host.root / "history" / host.root.name).touch()
    assert [history_branch(host, "push") for host in (*hosts[:2], hosts[1])] == [0, 0, 0]
    assert history_branch(hosts[2], "fetch") == 0
    assert sorted(path.name for path in (hosts[2].root / "history").glob("[!.]*")) == ["one", "two"]
    assert recordings(origin) == 2
    origin.rename(tmp_path / "gone")
    assert history_branch(hosts[2], "fetch") != 0


@pytest.mark.parametrize("order", [("prunes", "records"), ("records", "prunes")])
def test_a_prune_reaches_the_branch_and_spares_what_a_run_pushed_meanwhile_uses(origin, tmp_path, order):
    hosts = {name: check_out(origin, tmp_path / name) for name in ("prunes", "records")}

    def history_branch(name, action, add=(), remove=()):
        for file in add:
            (hosts[name].root / "history" / file).parent.mkdir(parents=True, exist_ok=True)
            (hosts[name].root / "history" / file).touch()
        for file in remove:
            (hosts[name].root / "history" / file).unlink()
        done = hosts[name].call(".github/history-branch", action, "history")
        assert done.returncode == 0, done.stderr

    def on_branch():
        command = ["git", "ls-tree", "-r", "--name-only", "qtest-history"]
        return subprocess.check_output(command, cwd=origin, text=True).split()

    history_branch("prunes", "push", add=["runs/old", "objects/shared"])
    history_branch("records", "fetch")
    edits = {"prunes": {"remove": ["runs/old", "objects/shared"]}, "records": {"add": ["runs/new"]}}
    for name in order:
        history_branch(name, "push", **edits[name])
    assert on_branch() == ["objects/shared", "runs/new"]
    history_branch("records", "fetch")
    history_branch("records", "push", remove=["objects/shared"])
    assert on_branch() == ["runs/new"]
