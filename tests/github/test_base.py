"""What a pull request is compared with."""

import math

import pytest

from tests.github.scenes import BROKEN, MYPY, WHOLE, WRONG, checked_out, log, record_trunk, sections, status
from tests.github.world import FORK, junit, sha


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


def test_a_schedule_that_checked_out_another_commit_is_no_evidence(github, comment):
    elsewhere = log(f"HEAD is now at {sha('release')[:7]} Prepare the release")
    github.run("main", "schedule").job("test", "failure", elsewhere, junit(test_add=WRONG))
    open_broken_pull(github)
    assert sections(comment()) == {"New": 1}


@pytest.mark.parametrize(("later", "expected"), [(None, "rerun"), (BROKEN, "pass"), (WHOLE, "not pass")])
def test_a_base_without_a_run_takes_the_runs_before_and_after_it(github, comment, later, expected):
    github.run("main").job(*BROKEN)
    github.commit("untested", "main")
    open_broken_pull(github)
    if later:
        github.commit("later", "main")
        github.run("main").job(*later)
    found = status(comment())
    assert found != "pass" if expected == "not pass" else found == expected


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


@pytest.mark.parametrize("is_merge_current", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "verdict"), [(BROKEN, WHOLE, "New"), (WHOLE, BROKEN, "Broken on trunk")]
)
def test_the_base_is_what_was_merged_in_and_not_the_older_base_sha(
    github, comment, old, new, verdict, is_merge_current
):
    github.run("main").job(*old)
    github.commit("head", "fix")
    github.pull(7, "fix")
    github.commit("merged in", "main")
    github.run("main").job(*new)
    github.test_merge(7)
    github.run("fix").job(*BROKEN)
    github.commit("later", "main")
    github.run("main").job(*old)
    if not is_merge_current:
        github.test_merge(7)
    body = comment()
    assert sections(body) == {verdict: 1}
    assert f"Base `{sha('merged in')[:7]}`" in body


@pytest.mark.parametrize("source", ["log", "test merge", "push"])
def test_a_commit_dated_before_the_run_but_pushed_after_it_is_not_its_base(github, comment, source):
    github.run("main").job(*WHOLE)
    github.commit("head", "fix")
    github.pull(7, "fix")
    if source == "test merge":
        github.test_merge(7)
    written = github.now
    lines = checked_out(sha("head"), sha("first")) if source == "log" else ()
    github.run("fix").job("test", "failure", log(*lines), junit(test_add=WRONG, test_mul=None))
    github.commit("old work", "main", date=written)
    github.run("main", **{} if source == "push" else {"created_at": written}).job(*BROKEN)
    assert sections(comment()) == {"New": 1}


def test_a_commit_that_trunk_only_merged_is_never_the_base(github, comment):
    github.run("main").job(*BROKEN)
    github.commit("side", "side")
    open_broken_pull(github)
    github.commit("merge of side", "main", merges="side")
    assert f"Base `{sha('first')[:7]}`" in comment()


def test_a_job_that_checked_out_the_head_alone_is_compared_with_the_merge_base(github, comment):
    github.run("main").job(*WHOLE)
    github.commit("head", "fix")
    github.commit("later", "main")
    github.run("main").job(*BROKEN)
    github.pull(7, "fix")
    alone = log("[command]/usr/bin/git log -1 --format=%H", sha("head"))
    github.run("fix").job("test", "failure", alone, junit(test_add=WRONG, test_mul=None))
    assert sections(comment()) == {"New": 1}


def test_each_run_is_compared_with_its_own_base(github, pull, comment):
    def both_workflows(branch, line):
        for workflow in ("ci", "slow"):
            github.run(branch, workflow=workflow).job(workflow, "failure", log(line))

    both_workflows("main", MYPY)
    github.run("fix").job("ci", "failure", log(MYPY))
    github.commit("later", "main")
    both_workflows("main", MYPY.replace("str", "bytes"))
    github.run("fix", workflow="slow").job("slow", "failure", log(MYPY.replace("str", "bytes")))
    body = comment()
    assert (status(body), sections(body)) == ("pass", {"Broken on trunk": 2})
    assert f"The base of slow is {sha('later')[:7]}" in body.replace("`", "")


@pytest.mark.parametrize(
    ("on_release", "verdict"), [(BROKEN, "Broken on trunk"), (WHOLE, "New"), (None, "New")]
)
def test_a_change_to_a_release_branch_is_compared_with_that_branch_alone(
    github, comment, on_release, verdict
):
    github.run("main").job(*BROKEN)
    github.commit("backport", "release/2.1")
    if on_release:
        github.run("release/2.1", "push").job(*on_release)
    open_broken_pull(github, target="release/2.1")
    assert sections(comment()) == {verdict: 1}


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
    github.pull(6, "lower")
    github.run("lower", "push").job(*WHOLE)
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
    history = record_trunk(bot, tmp_path)
    github.runs.clear()
    del github.branches["fix"]
    return history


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
