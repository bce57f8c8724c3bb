"""Which runs are a pull request's, and what it means that a workflow did not run."""

import pytest

from qtest.triage.github.checks.workflows import Trigger
from tests.github.scenes import BROKEN, WHOLE, checked_out, log, record_trunk, sections, status
from tests.github.world import sha

pytestmark = pytest.mark.usefixtures("pull")
CI = ".github/workflows/ci.yml"


def verdicts(github):
    return {int(each["issue_url"].rpartition("/")[2]): status(each["body"]) for each in github.comments}


@pytest.mark.parametrize("order", [(7, 8), (8, 7)])
@pytest.mark.parametrize(("clue", "expected"), [("title", "pass"), ("log", "pass"), (None, "fail")])
def test_two_pull_requests_from_one_branch_get_their_own_runs_verdict(github, bot, order, clue, expected):
    github.trunk_files["qtest.toml"] = "[bot]\nstatus = true"
    github.commit("backport", "release")
    github.pull(8, "fix", "release", **{"title": "Backport"} if clue == "title" else {})
    for number in order:
        pull = github.pulls[number]
        lines = checked_out(sha("head"), pull["base"]["sha"], number) if clue == "log" else ()
        _, conclusion, _, report = WHOLE if number == 7 else BROKEN
        github.run("fix", display_title=pull["title"]).job("test", conclusion, log(*lines), report)
    bot(target=["--pr", "7"])
    assert verdicts(github) == {7: expected, 8: "fail"}
    assert [each["state"] for _, each in github.statuses] == ["failure"]


def test_the_run_of_a_closed_pull_request_from_the_branch_is_left_out(github, comment):
    github.pull(6, "fix", title="First try", state="closed")
    github.run("fix").job(*BROKEN)
    github.run("fix", display_title="First try").job(*WHOLE)
    assert sections(comment()) == {"New": 1}


@pytest.mark.parametrize("has_base_run", [True, False])
@pytest.mark.parametrize("mergeable", [False, None])
def test_a_labeler_alone_does_not_pass(github, comment, mergeable, has_base_run):
    if has_base_run:
        github.run("main").job(*WHOLE)
    github.pull(7, "fix", mergeable=mergeable)
    github.run("fix", "pull_request_target", "labeler").job("label")
    body = comment()
    assert status(body) == "rerun"
    assert ("conflict" in body) == (mergeable is False)


@pytest.mark.parametrize("mergeable", [False, None])
def test_nor_does_an_outside_check_in_place_of_the_tests(github, comment, mergeable):
    github.run("main").job(*WHOLE)
    github.pull(7, "fix", mergeable=mergeable)
    github.statuses.append((sha("head"), {"context": "licence", "state": "success"}))
    assert status(comment()) == "rerun"


def test_a_conflict_that_arose_after_the_tests_ran_changes_nothing(github, comment):
    github.run("fix").job(*WHOLE)
    github.pull(7, "fix", mergeable=False)
    assert status(comment()) == "pass"


@pytest.mark.parametrize(
    ("triggers", "files", "expected"),
    [
        ("{pull_request: {paths: ['quant/**']}}", ["README.md"], "pass"),
        ("{pull_request: {paths-ignore: ['**.md']}}", ["docs/a.md"], "pass"),
        ("push", ["quant/ops.py"], "pass"),
        (None, ["README.md"], "pass"),
        ("{pull_request: {paths: ['quant/**']}}", ["README.md", "quant/ops.py"], "rerun"),
        ("[push, pull_request]", ["README.md"], "rerun"),
        ("[push, pull_request]", [CI], "fail"),
    ],
)
def test_a_workflow_that_did_not_run_blocks_only_if_it_should_have(
    github, comment, triggers, files, expected
):
    if triggers:
        github.trunk_files[CI] = f"on: {triggers}"
    github.run("main").job(*WHOLE)
    github.pull(7, "fix", files=files)
    github.run("fix", workflow="docs").job("spelling")
    assert status(comment()) == expected


def test_that_holds_with_a_history_too(github, bot, comment, tmp_path):
    github.run("main").job(*WHOLE)
    github.run("fix").job(*WHOLE)
    history = record_trunk(bot, tmp_path)
    github.runs.pop()
    github.run("fix", workflow="docs").job("spelling")
    assert status(comment("--history", history)) == "pass"
    github.run("fix").job("test", "skipped")
    assert sections(comment("--history", history))["Missing"] == 2


@pytest.mark.parametrize(
    ("filters", "expected"), [("paths: ['quant/**']", "pass"), ("branches: [next]", "rerun")]
)
def test_a_change_that_starts_no_workflow_passes_only_by_its_paths(github, comment, filters, expected):
    github.trunk_files[CI] = f"on:\n  pull_request:\n    {filters}"
    github.run("main").job(*WHOLE)
    github.pull(7, "fix", files=["README.md"])
    assert status(comment()) == expected


@pytest.mark.parametrize(
    ("patterns", "covered", "left_out"),
    [
        (["*.py"], "a.py", "quant/a.py"),
        (["**/*.py"], "a.py", "a.pyi"),
        (["**.jsx?"], "web/a.js", "web/a.jsxx"),
        (["v[0-9]+/**"], "v12/a/b", "v/a"),
        (["quant/**", "!quant/docs/**", "**/conf.py"], "quant/docs/conf.py", "quant/docs/a.md"),
        (["a(b)\\[c"], "a(b)[c", "ab"),
    ],
)
def test_patterns_mean_what_they_do_on_github(patterns, covered, left_out):
    trigger = Trigger(paths=patterns)
    assert (trigger.covers_files([covered]), trigger.covers_files([left_out])) == (True, False)
