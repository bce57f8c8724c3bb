"""The commit status, annotations and the step summary."""

import pytest

from tests.github.scenes import BROKEN, MYPY, NETWORK, WHOLE, WRONG, log
from tests.github.world import junit, sha


@pytest.fixture(autouse=True)
def publishing(github, pull):
    github.trunk_files["qtest.toml"] = "[bot]\nstatus = true\nannotations = true"


@pytest.mark.parametrize(
    ("conclusion", "line", "state"),
    [("success", "", "success"), ("failure", NETWORK, "pending"), ("failure", MYPY, "failure")],
)
def test_the_status_follows_the_verdict_and_does_not_feed_back(github, comment, conclusion, line, state):
    github.run("fix").job("build", conclusion, log(line))
    assert comment() == comment()
    [(commit, status)] = github.statuses
    assert (commit, status["state"]) == (sha("head"), state)
    assert status["target_url"] == github.comments[0]["html_url"]
    assert len(github.check_runs) == 1


def test_neither_is_published_by_default(github, comment):
    github.trunk_files.clear()
    github.run("fix").job("types", "failure", log(MYPY))
    comment()
    assert github.statuses == github.check_runs == []


def test_opting_out_of_the_comment_leaves_merge_rules_their_status(github, bot):
    github.pull(7, "fix", labels=["no-qtest"])
    github.run("fix").job("build")
    bot()
    assert [status["state"] for _, status in github.statuses] == ["success"]
    assert not github.comments


@pytest.mark.parametrize(("on_trunk", "state"), [(BROKEN, "success"), (WHOLE, "failure")])
def test_a_merge_queues_commit_gets_the_status_and_the_comment_is_left_alone(github, bot, on_trunk, state):
    github.run("fix").job(*WHOLE)
    github.commit("later", "main")
    github.run("main").job(*on_trunk)
    queue = github.enqueue(7)
    github.run(queue, "merge_group").job(*BROKEN)
    bot(target=["--sha", sha(queue)])
    assert [(commit, status["state"]) for commit, status in github.statuses] == [(sha(queue), state)]
    assert not github.comments


def test_annotations_point_at_the_lines_of_blocking_failures(github, bot):
    github.run("main").job("test", "failure", log(), junit(test_add=None, test_mul="KeyError: 'axis'"))
    run = github.run("fix")
    run.job("test", "failure", log(), junit(test_add=WRONG, test_mul="KeyError: 'axis'"))
    run.job("types", "failure", log(f"/home/runner/work/quant/{MYPY}"))
    bot()
    annotations = github.check_runs[0]["output"]["annotations"]
    assert {(each["title"], each["path"], each["start_line"]) for each in annotations} == {
        ("New: test_add", "tests/test_ops.py", 12),
        ("New: types", "quant/ops.py", 40),
    }


def test_annotations_keep_to_githubs_limit(github, bot):
    github.run("fix").job(
        "test", "failure", log(), junit(**{f"test_{number}": WRONG for number in range(60)})
    )
    bot()
    assert len(github.check_runs[0]["output"]["annotations"]) == 50


def test_the_step_summary_gets_the_comments_text(github, comment, monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    github.run("fix").job("types", "failure", log(MYPY))
    body = comment()
    summary = (tmp_path / "summary.md").read_text("utf-8")
    assert MYPY in summary
    assert body.startswith(summary)
