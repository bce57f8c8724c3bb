"""What a pull request is compared with."""

import math

import pytest
from click.testing import CliRunner

from qtest.cli import main
from tests.github.scenes import MYPY, WRONG, log, sections, status
from tests.github.world import FORK, junit, sha

BROKEN = ("test", "failure", log(), junit(test_add=WRONG, test_mul=None))
WHOLE = ("test", "success", None, junit(test_add=None, test_mul=None))


def open_broken_pull(github, **details):
    github.commit("head", "fix", start=details.get("target", "main"))
    github.pull(7, "fix", **details)
    github.run("fix").job(*BROKEN)


def test_without_a_history_the_bases_own_run_is_the_evidence(github, comment):
    github.run("main").job(*BROKEN)
    open_broken_pull(github)
    body = comment()
    assert body.startswith("### ✅ No failure is caused by this change")
    assert "<details>\n<summary>🚧 <b>Broken on trunk: 1</b>" in body


def test_a_jobs_own_failure_on_the_base_is_evidence_too(github, pull, comment):
    for branch in ("main", "fix"):
        github.run(branch).job("types", "failure", log(MYPY))
    assert sections(comment()) == {"Broken on trunk": 1}


def test_a_known_failure_hides_no_new_one_in_its_job(github, pull, comment):
    github.run("main").job(*BROKEN)
    github.run("fix").job("test", "failure", log(), junit(test_add=WRONG, test_mul="KeyError: 'axis'"))
    assert sections(comment()) == {"New": 1, "Broken on trunk": 1}


@pytest.mark.parametrize(
    "impostor",
    [
        {"repository": FORK},
        {"event": "pull_request"},
        {"event": "workflow_dispatch"},
        {"head_branch": "other"},
    ],
)
def test_only_trunks_own_runs_are_evidence(github, comment, impostor):
    github.run("main", **impostor).job(*BROKEN)
    open_broken_pull(github)
    assert sections(comment()) == {"New": 1}


def test_a_scheduled_run_of_the_same_workflow_is_evidence_and_others_are_not_fetched(github, comment):
    github.run("main", "schedule").job(*BROKEN)
    nightly = github.run("main", "schedule", workflow="nightly")
    nightly.job("slow")
    open_broken_pull(github)
    assert sections(comment()) == {"Broken on trunk": 1}
    assert not github.sent(f"/runs/{nightly.fields['id']}/")


def test_the_nearest_earlier_run_stands_in_and_the_comment_says_so(github, comment):
    github.run("main").job(*BROKEN)
    github.commit("untested", "main")
    open_broken_pull(github)
    body = comment()
    assert sections(body) == {"Broken on trunk": 1}
    assert f"Base `{sha('untested')[:7]}` · Compared with `{sha('first')[:7]}`" in body


def test_a_breakage_that_the_merged_base_had_fixed_excuses_nothing(github, comment):
    github.run("main").job(*BROKEN)
    github.commit("head", "fix")
    github.commit("repair", "main")
    github.run("main").job(*WHOLE)
    github.pull(7, "fix")
    github.run("fix").job(*BROKEN)
    assert sections(comment()) == {"New": 1}


def test_a_breakage_that_reached_trunk_after_the_run_excuses_nothing(github, comment):
    github.run("main").job(*WHOLE)
    open_broken_pull(github)
    github.commit("later", "main")
    github.run("main").job(*BROKEN)
    github.pull(7, "fix")
    assert sections(comment()) == {"New": 1}


def test_a_push_run_tested_no_merge_and_is_compared_with_the_merge_base(github, comment):
    github.run("main").job(*WHOLE)
    github.commit("head", "fix")
    github.commit("later", "main")
    github.run("main").job(*BROKEN)
    github.pull(7, "fix")
    github.run("fix", "push").job(*BROKEN)
    assert sections(comment()) == {"New": 1}


def test_a_stacked_pull_request_is_compared_with_the_trunk_commit_beneath_it(github, comment):
    github.run("main").job(*BROKEN)
    github.commit("lower", "lower")
    github.commit("repair", "main")
    github.run("main").job(*WHOLE)
    open_broken_pull(github, target="lower")
    body = comment()
    assert sections(body) == {"Broken on trunk": 1}
    assert f"Base `{sha('first')[:7]}`" in body
    assert "stacked on lower" in body


def test_a_class_that_the_stack_below_removed_is_not_missing(github, comment):
    github.run("main").job("test", report=junit(test_add=None))
    github.commit("lower", "lower", files=["tests/test_ops.py"])
    github.commit("head", "fix", start="lower")
    github.pull(7, "fix", target="lower")
    github.run("fix").job("test", report=junit(test_add=None).replace("test_ops", "test_other"))
    assert status(comment()) == "pass"


@pytest.mark.parametrize("code", [404, 503])
def test_a_base_that_cannot_be_found_excuses_nothing(github, comment, code):
    github.run("main").job(*BROKEN)
    open_broken_pull(github)
    github.fail("/compare/", code, times=math.inf)
    body = comment()
    assert sections(body) == {"New": 1}
    assert "The base could not be found" in body


@pytest.fixture
def history(github, bot, tmp_path):
    """Holds a run in which trunk's first commit is broken."""
    github.run("main").job(*BROKEN)
    open_broken_pull(github)
    bot("--dry-run", "--out", tmp_path / "runs")
    [trunk] = (tmp_path / "runs/7").glob("trunk-*")
    recorded = CliRunner().invoke(main, ["record", str(trunk), "--history", str(tmp_path / "history")])
    assert recorded.exit_code == 0, recorded.output
    github.runs.clear()
    del github.branches["fix"]
    return tmp_path / "history"


def test_the_history_serves_once_github_has_dropped_the_bases_run(github, history, comment):
    open_broken_pull(github)
    assert sections(comment("--history", history)) == {"Broken on trunk": 1}


def test_no_earlier_run_stands_in_for_a_base_whose_run_could_not_be_read(github, history, comment):
    github.commit("repair", "main")
    base = github.run("main")
    base.job(*WHOLE)
    open_broken_pull(github)
    github.fail(f"/runs/{base.fields['id']}/jobs", 500, times=math.inf)
    body = comment("--history", history)
    assert sections(body) == {"New": 1}
    assert "The runs of the base could not be read" in body


def test_a_job_that_ran_on_the_base_but_not_here_is_named(github, pull, comment):
    github.run("main").job("build")
    github.run("main", workflow="lint").job("mypy")
    github.run("fix").job("build")
    assert "Ran on the base but not here: 1</b></summary>\n\n- `mypy`" in comment()


def test_namesakes_are_compared_with_their_own_workflows_job(github, pull, comment):
    github.run("main", workflow="docs").job("check", "failure", log(MYPY))
    github.run("fix", workflow="code").job("check", "failure", log(MYPY))
    github.run("fix", workflow="docs").job("check", "failure", log(MYPY))
    assert sections(comment()) == {"New": 1, "Broken on trunk": 1}
