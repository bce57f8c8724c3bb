"""The verdict becomes final without a person."""

import json
import math
from datetime import timedelta

import pytest

from tests.github.scenes import BROKEN, MYPY, NETWORK, WHOLE, log, status
from tests.github.world import BOT, sha

pytestmark = pytest.mark.usefixtures("pull")


@pytest.fixture
def event(bot, monkeypatch, tmp_path):
    """Runs the bot as a workflow does that an event has started."""

    def deliver(*options, exit_code=0, **payload):
        (tmp_path / "event.json").write_text(json.dumps(payload))
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
        return bot(*options, target=[], exit_code=exit_code)

    return deliver


def verdict(github):
    [comment] = github.comments
    return status(comment["body"])


def test_the_bot_stays_for_its_own_reruns(github, bot, waits):
    run = github.run("fix")
    run.job("build", "failure", log(NETWORK))
    endings = [("build",), ("build", "failure", log(NETWORK))]

    def end_rerun_at_second_look():
        if run.fields["status"] == "queued" and waits[-1] == 8:
            run.job(*endings.pop())

    github.fail("/actions/runs$", times=math.inf, meanwhile=end_rerun_at_second_look)
    bot("--rerun", "--wait", 5)
    assert (verdict(github), github.reruns) == ("pass", [["build"], ["build"]])


def test_a_rerun_that_outlasts_the_wait_is_left_to_the_schedule(github, bot, event, waits):
    run = github.run("fix")
    run.job("build", "failure", log(NETWORK))
    bot("--rerun", "--wait", 45)
    assert verdict(github) == "rerun"
    assert 40 * 60 < sum(waits) <= 45 * 60 + 2
    assert len(github.requests) < 60
    run.job("build")
    event(schedule="43 * * * *")
    assert verdict(github) == "pass"


def test_a_late_outside_check_is_heard(github, bot, event):
    github.run("fix").job("build")
    github.statuses.append((sha("head"), {"context": "rocm", "state": "pending"}))
    bot()
    github.statuses.append((sha("head"), {"context": "ROCm", "state": "success"}))
    event(sha=sha("head"))
    assert verdict(github) == "pass"
    github.check_run("coverage", "failure", app="coverage")
    event(check_run={"head_sha": sha("head")})
    assert verdict(github) == "fail"


@pytest.mark.parametrize("has_earlier_run", [True, False])
@pytest.mark.parametrize(("on_base", "expected"), [(BROKEN, "pass"), (WHOLE, "fail")])
def test_a_base_that_finishes_later_brings_a_visit(github, bot, event, on_base, expected, has_earlier_run):
    if has_earlier_run:
        github.run("main").job(*BROKEN)
    base = github.commit("base", "main")
    trunk_run = github.run("main")
    trunk_run.job("test", None)
    github.run("fix").job(*BROKEN)
    bot("--rerun")
    assert verdict(github) != "pass"
    trunk_run.job(*on_base)
    event(workflow_run={"head_sha": base})
    assert (verdict(github), github.reruns) == (expected, [])


def test_the_schedule_visits_only_recent_pull_requests_without_a_final_verdict(github, bot, event):
    github.run("fix").job("types", "failure", log(MYPY))
    bot()
    for number, age in ((8, 0), (9, 30)):
        github.commit(f"head {number}", f"fix-{number}")
        github.pull(number, f"fix-{number}", updated_at=github.now - timedelta(days=age))
        github.run(f"fix-{number}").job("types")
    assert event(schedule="43 * * * *").stderr == "Pull request 8: pass; comment created.\n"
    assert event(schedule="43 * * * *").stderr == ""


def test_the_schedule_leaves_requests_for_events(github, event):
    github.requests_left = 300
    assert "Too few requests" in event(schedule="43 * * * *").stderr
    assert not github.comments


def test_one_pull_request_that_cannot_be_visited_stops_no_other(github, event):
    github.run("fix").job("types")
    github.commit("other", "other")
    github.pull(8, "other")
    github.fail("/pulls/8/files", 422)
    assert "pull request 8" in event(exit_code=2).stderr
    assert verdict(github) == "pass"


def test_a_visit_that_another_has_overtaken_looks_again(github, bot):
    github.run("fix").job("types")

    def newer_visit():
        github.statuses.append((sha("head"), {"context": "rocm", "state": "failure"}))
        github.comment(7, "### ❌ newer\n<!-- qtest-bot revisions=0 -->", BOT)

    github.fail("/compare/", meanwhile=newer_visit)
    bot()
    assert verdict(github) == "fail"


def test_a_base_whose_run_starts_only_later_brings_a_visit_too(github, bot, event):
    github.run("fix").job(*BROKEN)
    bot()
    github.run("main").job(*BROKEN)
    event(workflow_run={"head_sha": sha("first")})
    assert verdict(github) == "pass"


@pytest.mark.parametrize("path", ["/compare/", "/logs$", "/zip$"])
def test_an_outage_gives_no_pass_and_is_made_up_for(github, bot, event, path):
    for branch in ("main", "fix"):
        github.run(branch).job(*BROKEN)
    github.fail(path, 503, times=math.inf)
    bot()
    assert verdict(github) != "pass"
    github.faults.clear()
    event(schedule="43 * * * *")
    assert verdict(github) == "pass"


def test_the_run_after_a_base_without_one_brings_a_visit_only_to_those_that_need_it(github, bot, event):
    github.run("main").job(*BROKEN)
    github.commit("untested", "main")
    github.run("fix").job(*BROKEN)
    github.commit("other", "other")
    github.pull(8, "other")
    github.run("other").job("test", None)
    event(schedule="43 * * * *")
    later = github.commit("later", "main")
    github.run("main").job(*BROKEN)
    assert event(workflow_run={"head_sha": later}).stderr.splitlines()[1:] == [
        "Pull request 7: pass; comment updated."
    ]


def test_a_merge_queues_commit_hears_of_its_base_too(github, event):
    github.trunk_files["qtest.toml"] = "[bot]\nstatus = true"
    github.run("main").job(*BROKEN)
    base = github.commit("just merged", "main")
    trunk_run = github.run("main")
    queue = github.enqueue(7)
    github.run(queue, "merge_group").job(*BROKEN)
    event(workflow_run={"head_sha": sha(queue)})
    trunk_run.job(*BROKEN)
    event(workflow_run={"head_sha": base})
    assert [each["state"] for _, each in github.statuses] == ["pending", "success"]
