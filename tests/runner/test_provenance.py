"""What ``run.json`` says about the commit, in real repositories."""

import json
import os
import subprocess

import pytest

from qtest.runner.origin import checkout
from qtest.runner.origin.ci import read_ci
from qtest.runner.origin.environment import default_config
from qtest.runner.origin.provenance import Stated, describe_run
from tests.runner.project import passing


@pytest.fixture
def trunk(project, monkeypatch):
    """Three commits on main, oldest first, with the last one checked out."""
    monkeypatch.chdir(project.root)
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    commits = []
    for number in range(3):
        project.write(passing(number + 1))
        commits.append(project.commit())
    return commits


def describe(variables=None, **stated):
    return describe_run(Stated(**stated), read_ci(variables or {}))


def github(tmp_path, event_name, ref, **event):
    path = tmp_path / "event.json"
    path.write_text(json.dumps({"repository": {"default_branch": "main"}, **event}))
    variables = {
        "ACTIONS": "true",
        "EVENT_NAME": event_name,
        "REF": ref,
        "EVENT_PATH": str(path),
        "RUN_ID": "7",
        "SHA": checkout.resolve("HEAD"),
    }
    return {f"GITHUB_{name}": value for name, value in variables.items()}


def branch_off(project):
    project.git("checkout", "--quiet", "-b", "feature", "HEAD^")
    project.write("", "né w.py")
    return project.commit()


def test_clean_checkout_of_trunk_is_a_trunk_run(project, trunk):
    for name in ("plan.json", "build/lib/copy.py", "env/pyvenv.cfg", "env/bin/activate_this.py"):
        project.write("", name)
    run = describe()
    assert (run.commit, run.branch, run.pull_request, run.base) == (trunk[2], "main", None, trunk[1])
    assert (run.ancestors, run.changed_files) == ((trunk[0],), ("test_it.py",))


@pytest.mark.parametrize("name", ["test_it.py", "test_new.py", "new/deep/test_it.py", "tests/case.yml"])
def test_dirty_tree_is_a_change_to_its_commit_even_on_a_push(project, trunk, tmp_path, name):
    project.write("", name)
    for run in (describe(), describe(github(tmp_path, "push", "refs/heads/main"))):
        assert (run.commit, run.pull_request, run.base) == (f"{trunk[2]}-dirty", 0, trunk[2])
        assert run.changed_files == (name,)


def test_branch_is_a_change_to_its_merge_base(project, trunk):
    head = branch_off(project)
    run = describe()
    assert (run.commit, run.pull_request, run.base, run.changed_files) == (head, 0, trunk[1], ("né w.py",))


def test_pull_request_in_a_shallow_clone_of_its_merge(project, trunk, tmp_path, monkeypatch):
    head = branch_off(project)
    project.git("checkout", "--quiet", "-b", "merged", "main")
    project.git("merge", "--quiet", "--no-edit", "feature")
    subprocess.run(
        ["git", "clone", "--quiet", "--depth=2", project.root.as_uri(), tmp_path / "clone"], check=True
    )
    monkeypatch.chdir(tmp_path / "clone")
    run = describe(
        github(
            tmp_path, "pull_request", "refs/pull/12/merge", pull_request={"number": 12, "head": {"sha": head}}
        )
    )
    assert (run.id, run.commit, run.pull_request, run.base) == ("7", head, 12, trunk[2])
    assert run.changed_files == ("né w.py",)


@pytest.mark.parametrize(
    ("event_name", "ref", "pull_request"),
    [
        ("push", "refs/heads/main", None),
        ("schedule", "refs/heads/main", None),
        ("push", "refs/heads/feature", 0),
        ("push", "refs/tags/main", 0),
        ("merge_group", "refs/heads/gh-readonly-queue/main/pr-3", 0),
        ("workflow_run", "refs/heads/main", 0),
        ("pull_request_target", "refs/heads/main", 0),
        ("pull_request", "refs/pull/5/merge", 5),
    ],
)
def test_on_github_only_pushes_and_schedules_of_the_default_branch_are_trunk(
    trunk, tmp_path, event_name, ref, pull_request
):
    assert describe(github(tmp_path, event_name, ref)).pull_request == pull_request


def test_schedule_that_checked_out_another_ref_is_not_trunk(project, trunk, tmp_path):
    variables = github(tmp_path, "schedule", "refs/heads/main")
    branch_off(project)
    assert describe(variables).pull_request == 0


def test_commit_that_nothing_names_is_not_trunk_in_ci(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (describe().pull_request, describe({"CI": "true"}).pull_request) == (None, 0)


def test_change_to_a_release_branch_is_not_compared_with_main(project, trunk, tmp_path):
    project.git("checkout", "--quiet", "-b", "release/1.0", trunk[0])
    release = project.commit()
    project.git("checkout", "--quiet", "-b", "fix")
    project.git("mv", "test_it.py", "checks.py")
    project.commit()
    run = describe()
    assert (run.base, run.renamed_files) == (release, {"test_it.py": "checks.py"})
    variables = github(tmp_path, "pull_request", "refs/pull/5/merge") | {"GITHUB_BASE_REF": "unfetched"}
    run = describe(variables)
    assert (run.base, run.base_branch) == (None, "unfetched")


def test_other_ci_systems(project, trunk):
    assert describe({"CI_MERGE_REQUEST_IID": "8"}).pull_request == 8
    assert describe({"BUILDKITE_PULL_REQUEST": "false"}).pull_request is None
    project.git("checkout", "--quiet", "--detach")
    project.git("branch", "--delete", "main")
    assert describe().pull_request == 0  # Nothing says that this commit is trunk's.


def test_options_override_what_is_found(project, trunk):
    branch_off(project)
    assert describe(trunk=True).pull_request is None
    run = describe(run_id="x", commit="abc", branch="b", base=trunk[0][:8], pull_request=4)
    assert (run.id, run.commit, run.branch, run.base, run.pull_request) == ("x", "abc", "b", trunk[0], 4)


def test_default_config_tells_tiers_and_minor_releases_apart(monkeypatch):
    def config(torch, tier=None):
        monkeypatch.setattr("importlib.metadata.version", lambda name: torch)
        return default_config(tier)

    assert config("2.13.0+cpu") == config("2.13.1", "default")
    assert len({config("2.13.0"), config("2.14.0"), config("2.13.0", "nightly")}) == 3
