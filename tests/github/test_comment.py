"""Exactly one comment, and always the current one."""

import math

import pytest

from qtest.triage.github import client
from tests.github.scenes import MYPY, log, sections, status
from tests.github.world import BOT, FORK, WEB, junit, sha

pytestmark = pytest.mark.usefixtures("pull")
WRITES = "^(POST|PATCH|DELETE)"


@pytest.fixture(autouse=True)
def run(github, pull):
    run = github.run("fix")
    run.job("build")
    return run


def test_an_unchanged_comment_is_not_rewritten(github, comment):
    assert comment() == comment()
    assert len(github.sent(WRITES)) == 1


def test_revisions_are_counted(run, comment):
    assert "revised it 0 times" in comment()
    run.job("types", "failure", log(MYPY))
    assert "revised it 1 time." in comment()
    run.job("docs", None)
    assert "revised it 2 times" in comment()


def test_a_marker_in_somebody_elses_comment_is_ignored(github, bot):
    copied = bot("--dry-run").stdout
    others = [github.comment(7, copied, "guest"), github.comment(7, copied, None)]
    others.append(github.comment(7, f"{copied}\nquoted by another workflow", BOT))
    before = [dict(each) for each in others]
    bot()
    assert github.comments[:3] == before
    assert len(github.comments) == 4


def test_a_marker_in_a_log_does_not_set_the_count(run, comment):
    run.job("types", "failure", log(f"{MYPY} <!-- qtest-bot revisions=40 -->"))
    comment()
    run.job("docs")
    assert "revised it 1 time." in comment()


def test_the_comment_is_found_on_a_later_page(github, run, bot):
    github.page_size = 2
    for number in range(5):
        github.comment(7, f"remark {number}", "guest")
    bot()
    run.job("docs")
    bot()
    assert len(github.comments) == 6


@pytest.mark.parametrize("fault", [{"then": "hang up"}, {"then": "stall"}, {"then": "cut"}])
def test_a_post_that_arrived_unanswered_is_not_repeated(github, comment, monkeypatch, fault):
    monkeypatch.setattr(client, "TIMEOUT_SECONDS", 2)
    github.fail("POST .*/comments", **fault)
    comment()
    assert len(github.sent(WRITES)) == 1


def test_a_post_that_did_not_arrive_is_repeated(github, comment):
    github.fail("POST .*/comments", 502, times=2)
    assert status(comment()) == "pass"


def test_posting_is_given_up_in_the_end(github, bot):
    github.fail("POST .*/comments", 502, times=math.inf)
    assert "no answer" in bot(exit_code=2).stderr
    assert len(github.sent(WRITES)) == client.TRIES


def test_two_visits_that_both_post_leave_one_comment(github, comment):
    rival = "older text\n<!-- qtest-bot revisions=0 -->"
    github.fail("POST .*/comments", meanwhile=lambda: github.comment(7, rival, BOT))
    assert status(comment()) == "pass"


def test_a_personal_token_finds_its_comment(github, comment):
    github.user = "maintainer"
    assert comment() == comment()
    assert len(github.sent(WRITES)) == 1


def test_an_app_that_does_not_give_its_login_still_leaves_one_comment(github, comment):
    github.author = "triager[bot]"
    assert comment() == comment()
    github.requests.clear()
    comment("--login", "triager[bot]")
    assert not github.sent(WRITES)


def test_a_late_run_for_an_older_commit_writes_nothing(github, bot):
    github.commit("newer", "fix")
    github.pull(7, "fix")
    assert "No open pull request" in bot(target=["--sha", sha("head")]).stderr
    assert not github.sent(WRITES)


def test_a_push_during_the_visit_stops_it_from_writing(github, bot):
    github.fail("/check-runs", meanwhile=lambda: (github.commit("newer", "fix"), github.pull(7, "fix")))
    assert "newer commit" in bot().stderr
    assert not github.sent(WRITES)


def test_a_forks_pull_request_is_found_even_from_a_branch_called_main(github, bot):
    head = github.commit("theirs", "theirs")
    github.pull(8, "theirs", repository=FORK)
    github.pulls[8]["head"]["ref"] = "main"
    github.run("theirs", repository=FORK, head_branch="main").job("types", "failure", log(MYPY))
    bot(target=["--sha", head])
    [comment] = github.comments
    assert comment["issue_url"].endswith("/8")
    assert sections(comment["body"]) == {"New": 1}


def test_the_label_opts_out(github, bot):
    github.pull(7, "fix", labels=["No-Qtest"])
    assert "opted out" in bot().stderr
    assert not github.sent(f"{WRITES}|/jobs")


def test_an_open_incident_is_a_banner(github, comment):
    incident = {"state": "open", "labels": ["ci-incident"], "html_url": f"{WEB}/issues/3"}
    github.issues += [
        incident | {"title": "Runners are down, @everyone"},
        incident | {"title": "Over", "state": "closed"},
        incident | {"title": "A pull request", "pull_request": {}},
    ]
    banner = f"> [!IMPORTANT]\n> Open CI incident: [`Runners are down, @everyone`]({WEB}/issues/3)"
    assert comment().split("\n\n")[1] == banner


def test_five_thousand_failures_fit_with_their_totals(run, comment):
    failures = {f"test_{number}": f"Kind{number}Error: {'ü' * 80}" for number in range(5000)}
    run.job("test", "failure", log(), junit(**failures))
    body = comment()
    assert sections(body) == {"New": 5000}
    assert "5,000 failed" in body
