"""Pages, limits, server errors, redirects and permissions, over real HTTP."""

import math
import time

import pytest

from qtest.triage.github import client
from qtest.triage.github.fetching import entries
from tests.github.scenes import MYPY, log, sections, status
from tests.github.server import TOKEN
from tests.github.world import junit


@pytest.fixture(autouse=True)
def run(github, pull):
    run = github.run("fix")
    run.job("types", "failure", log(MYPY))
    return run


def test_every_page_is_read(github, run, bot):
    for number in range(4):
        run.job(f"test {number}", "failure", log(), junit(**{f"test_{number}": "KeyError: 'axis'"}))
        github.run("fix", workflow=f"other{number}").job(f"build {number}")
    whole = bot("--dry-run").stdout
    github.page_size = 2
    assert bot("--dry-run").stdout == whole
    assert sections(whole) == {"New": 5}
    assert github.sent("/repositories/42/")


def test_a_next_page_on_another_host_is_not_asked_for(github, bot):
    github.fail("/jobs$", headers={"Link": f'<{github.storage_url}/blobs/1>; rel="next"'})
    assert "another host" in bot(exit_code=2).stderr
    assert not github.sent("/blobs/")


@pytest.mark.parametrize("code", [403, 429])
def test_the_hourly_limit_is_waited_out(github, comment, waits, code):
    headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 600}
    github.fail("/jobs$", code, headers=headers)
    assert sections(comment()) == {"New": 1}
    assert waits == [pytest.approx(580, abs=22)]


def test_retry_after_is_obeyed_for_a_write_too(github, comment, waits):
    github.fail("POST", 403, headers={"Retry-After": 17})
    comment()
    assert waits == [17]


def test_a_secondary_limit_without_headers_is_waited_out_ever_longer(github, comment, waits):
    github.fail("/jobs$", 403, message="You have exceeded a secondary rate limit", times=2)
    comment()
    assert waits == [60, 120]


@pytest.mark.parametrize("path", ["/logs$", "/zip$", "/compare/", "/check-runs"])
def test_a_limit_too_long_to_wait_for_stops_the_visit_without_a_comment(github, run, bot, waits, path):
    run.job("test", report=junit(test_add=None))
    github.fail(path, 429, headers={"Retry-After": 3000})
    assert "rate limit is used up; try again after" in bot(exit_code=2).stderr
    assert not waits
    assert not github.comments


@pytest.mark.parametrize("fault", [{"status": 502}, {"then": "hang up"}, {"then": "cut"}])
@pytest.mark.parametrize("path", ["/jobs$", "/blobs/"])
def test_a_read_that_breaks_is_repeated(github, comment, waits, path, fault):
    github.fail(path, times=3, **fault)
    assert MYPY in comment()
    assert waits == [1, 2, 4]


def test_a_server_that_stays_down_is_an_error_and_no_verdict(github, bot):
    github.fail("/jobs$", 503, times=math.inf)
    assert "status 503" in bot(exit_code=2).stderr
    assert len(github.sent("/jobs$")) == client.TRIES
    assert not github.comments


@pytest.mark.parametrize(
    ("path", "code", "cause"),
    [
        ("/logs$", 410, "it has expired"),
        ("/logs$", 403, "actions: read"),
        ("/blobs/", 403, "the storage host answered 403"),
        ("/blobs/", 500, "no answer"),
    ],
)
def test_a_failure_without_its_log_is_unexplained(github, comment, path, code, cause):
    github.fail(path, code, times=math.inf)
    body = comment()
    assert (status(body), sections(body)) == ("fail", {"Unexplained": 1})
    assert cause in body.replace("`", "")
    assert "sig=" not in body


def test_logs_beyond_the_budget_are_named_and_excuse_nothing(github, run, comment, monkeypatch):
    monkeypatch.setattr(entries, "MAX_LOGS", 1)
    run.job("lint", "failure", log(MYPY))
    body = comment()
    assert sections(body) == {"New": 1, "Unexplained": 1}
    assert "The log of lint was not read" in body


@pytest.mark.parametrize(
    ("request_line", "permission"),
    [
        ("POST .*/comments", "pull-requests: write"),
        ("GET .*/actions/runs$", "actions: read"),
        ("GET .*/contents/", "contents: read"),
    ],
)
def test_a_missing_permission_is_named(github, bot, waits, request_line, permission):
    github.fail(request_line, 403, message="Resource not accessible by integration")
    assert f"needs the permission '{permission}'" in bot(exit_code=2).stderr
    assert not waits


def test_checks_that_may_not_be_read_keep_the_run_from_passing(github, comment):
    github.run("fix").job("types")
    github.fail("/check-runs", 403, headers={"X-Accepted-GitHub-Permissions": "checks=read"})
    body = comment()
    assert status(body) == "rerun"
    assert "checks=read" in body


def test_a_wrong_token_is_named_but_not_shown(bot, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", f"not-{TOKEN}")
    output = bot(exit_code=2).output
    assert "the token is wrong" in output
    assert TOKEN not in output


def test_a_netrc_file_does_not_replace_the_token(comment, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login a password b\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert sections(comment()) == {"New": 1}


def test_a_redirect_within_the_api_keeps_the_token(github, comment):
    github.fail("/repos/acme/quant$", 301, headers={"Location": f"{github.url}/repositories/42"})
    assert sections(comment()) == {"New": 1}


def test_writes_are_a_second_apart(github, comment, waits, monkeypatch):
    monkeypatch.setattr(client, "monotonic", lambda: 100.0)
    github.trunk_files["qtest.toml"] = "[bot]\nstatus = true"
    comment()
    assert waits == [1]
