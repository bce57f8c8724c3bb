"""Which checks the bot finds, and what it makes of them."""

import json

import pytest

from qtest.triage.github.fetching import logs
from tests.github.scenes import BROKEN, MYPY, NETWORK, WHOLE, WRONG, log, sections, status
from tests.github.world import FORK, junit, sha

pytestmark = pytest.mark.usefixtures("pull")


def test_a_new_failure_is_shown_open_with_all_that_leads_to_it(github, comment):
    github.run("main").job("test", report=junit(test_add=None, test_mul=None))
    run = github.run("fix")
    job = run.job("test", "failure", log(), junit(test_add=WRONG, test_mul=None, test_new=None))

    body = comment()

    assert body.splitlines()[0] == "### ❌ 1 failure looks caused by this change"
    assert f"Head `{sha('head')[:7]}` · Base `{sha('first')[:7]}`" in body
    assert "<details open>\n<summary>❌ <b>New: 1</b>" in body
    assert (
        f"Job `test` · step `Run tests` · [log]({job['html_url']}) · [rerun]({run.fields['html_url']})"
        in body
    )
    assert "Evidence: passed on the base" in body
    assert WRONG in body
    assert "```sh\npytest tests/test_ops.py::TestOps::test_add\n```" in body
    assert "1 added" in body


def test_a_project_with_nothing_but_logs_passes_when_its_jobs_do(github, comment):
    github.run("fix").job("build")
    assert comment().startswith("### ✅ All checks passed")


def test_a_failure_is_explained_from_the_log_alone(github, comment):
    github.run("fix").job("types", "failure", log(MYPY))
    body = comment()
    assert sections(body) == {"New": 1}
    assert f"> 3  {MYPY}" in body


def test_a_commit_that_nothing_checked_does_not_pass(comment):
    body = comment()
    assert status(body) == "rerun"
    assert "Nothing has tested this commit" in body


def test_only_the_logs_of_failed_jobs_are_fetched(github, bot):
    run = github.run("fix")
    for number in range(20):
        run.job(f"build {number}", log=log())
    failed = run.job("types", "failure", log(MYPY))
    bot()
    assert github.sent("/logs$") == [f"GET /repos/acme/quant/actions/jobs/{failed['id']}/logs"]
    assert len(github.requests) <= 26


def test_outside_checks_and_statuses_count(github, comment):
    github.run("fix").job("build")
    github.check_runs.append({"id": 1, "head_sha": sha("head"), "name": "coverage", "conclusion": "failure"})
    github.statuses += [
        (sha("head"), {"context": "rocm", "state": "error", "target_url": "https://ci.example/1"}),
        (sha("head"), {"context": "docs", "state": "pending"}),
        (sha("head"), {"context": "licence", "state": "success"}),
    ]
    body = comment()
    assert sections(body) == {"Unexplained": 2, "Unfinished jobs": 1}
    assert "https://ci.example/1" in body


@pytest.mark.parametrize(
    ("fields", "expected", "words"),
    [
        ({"status": "queued"}, "rerun", "1 pending"),
        ({"status": "completed", "conclusion": "action_required"}, "rerun", "1 awaiting approval"),
        ({"status": "completed", "conclusion": "cancelled"}, "rerun", "1 cancelled"),
        ({"status": "completed", "conclusion": "startup_failure"}, "fail", "Unexplained: 1"),
    ],
)
def test_a_workflow_without_jobs_is_not_overlooked(github, comment, fields, expected, words):
    github.run("fix").job("build")
    github.run("fix", workflow="slow", **fields)
    body = comment()
    assert status(body) == expected
    assert words in body


def test_a_workflow_with_jobs_still_to_come_is_pending(github, comment):
    run = github.run("fix")
    run.job("build")
    run.fields |= {"status": "in_progress", "conclusion": None}
    assert status(comment()) == "rerun"


@pytest.mark.parametrize("second", [{"workflow": "docs"}, {"event": "push"}, None])
@pytest.mark.parametrize("failing_first", [True, False])
def test_a_namesake_that_passes_is_no_retry(github, comment, second, failing_first):
    first = github.run("fix")
    runs = [first, first if second is None else github.run("fix", **second)]
    for run, fails in zip(runs, (failing_first, not failing_first), strict=True):
        run.job("check", "failure" if fails else "success", log(MYPY))
    assert sections(comment()) == {"New": 1}


def test_a_failure_under_both_push_and_pull_request_is_shown_once(github, comment):
    for event in ("push", "pull_request"):
        github.run("fix", event).job("test", "failure", log(), junit(test_add=WRONG))
    assert sections(comment()) == {"New": 1}


def test_runs_of_the_same_commit_for_another_fork_are_left_out(github, comment):
    github.run("fix").job("types", "failure", log(MYPY))
    github.run("fix", repository=FORK).job("types")
    assert status(comment()) == "fail"


def test_a_run_for_a_tag_on_the_head_counts(github, comment):
    github.run("fix").job("build")
    github.run("fix", "push", "slow", head_branch="run-slow-jobs/7").job("types", "failure", log(MYPY))
    github.run("fix", "workflow_run", "comment").job("comment", None)
    assert sections(comment()) == {"New": 1}


def test_a_job_listed_again_without_being_rerun_is_one_try(github, bot, tmp_path):
    run = github.run("fix")
    run.job("types", "failure", log(MYPY))
    run.job("build", "failure", log(NETWORK))
    run.next_attempt("build")
    run.job("build")
    bot("--out", tmp_path)
    jobs = json.loads((tmp_path / "7/head/run.json").read_text())["jobs"]
    assert [(job["name"], job.get("attempt", 1)) for job in jobs] == [
        ("build", 1),
        ("build", 2),
        ("types", 1),
    ]


def test_unstable_and_ignored_jobs_do_not_block(github, comment):
    github.trunk_files["qtest.toml"] = 'unstable_jobs = ["rocm*"]\n[bot]\nignore_checks = ["greet*"]'
    run = github.run("fix")
    run.job("rocm (1)", "failure", log(MYPY))
    run.job("greeting", "failure", log(MYPY))
    body = comment()
    assert (status(body), sections(body)) == ("pass", {"Quarantined": 1})
    assert "greeting" not in body


TIMEOUT = "The job running on runner GitHub Actions 5 has exceeded the maximum execution time of 30 minutes."
LOST = "The hosted runner lost communication with the server. Anything in your workflow that starves it can."


@pytest.mark.parametrize("text", [log("test_slow.py ...", "##[error]The operation was canceled."), None])
def test_a_job_that_hit_its_time_limit_is_a_timeout_and_is_not_rerun(github, comment, text):
    github.run("fix").job("test", "cancelled", text, junit(test_add=None), annotation=TIMEOUT)
    body = comment("--rerun")
    assert (status(body), github.reruns) == ("fail", [])
    assert "exceeded the maximum execution time" in body


def test_a_timeout_is_found_among_the_jobs_that_it_cancelled(github, comment, monkeypatch):
    monkeypatch.setattr(logs, "MAX_CANCELLED", 2)
    run = github.run("fix")
    for number in range(4):
        job = run.job(f"test ({number})", "cancelled", annotation="The operation was canceled.")
        job["started_at"] = job["completed_at"]
    run.job("test (slow)", "cancelled", annotation=TIMEOUT)
    assert sections(comment()) == {"New": 1, "Unfinished jobs": 4}
    assert len(github.sent("/annotations")) == 2


@pytest.mark.parametrize("text", [None, "", "2027-01-01T10:00:00.0000000Z collecting ...\n"])
def test_a_lost_runner_is_infrastructure(github, comment, text):
    github.run("fix").job("test", "failure", text, steps={"Run tests": None}, annotation=LOST)
    body = comment()
    assert (status(body), sections(body)) == ("rerun", {"Infrastructure": 1})


def test_other_annotations_do_not_stand_for_an_expired_log(github, comment):
    github.run("main").job("types", "failure", log(MYPY))
    github.run("fix").job("types", "failure", annotation=MYPY)
    assert sections(comment()) == {"Unexplained": 1}


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        ({"name": "Test Results", "title": "1 fail, 1 pass in 2s"}, "pass"),
        ({"name": "pytest", "title": "2 tests run", "annotations": ["TestOps.test_add"]}, "pass"),
        ({"name": "JUnit Test Report"}, "pass"),
        ({"name": "Test Results", "title": "2 fail in 2s"}, "fail"),
        ({"name": "Test Results", "title": "1 fail", "annotations": ["TestOps.test_add_scalar"]}, "fail"),
        ({"name": "Test coverage report", "title": "81% is below 90%"}, "fail"),
        ({"name": "Test Results", "title": "1 fail", "app": "other-ci"}, "fail"),
        ({"name": "licence", "title": "1 failed"}, "fail"),
    ],
)
def test_a_check_that_only_restates_the_reports_is_not_judged_again(github, comment, check, expected):
    for branch in ("main", "fix"):
        github.run(branch).job(*BROKEN)
    github.check_run(conclusion="failure", **check)
    assert status(comment()) == expected


def test_a_restating_check_may_be_listed_as_a_job(github, comment):
    github.run("main").job(*BROKEN)
    run = github.run("fix")
    run.job(*BROKEN)
    job = run.job("Test Results", "failure", steps={})
    github.check_run("Test Results", "failure", title="1 fail, 1 pass")["id"] = job["id"]
    assert status(comment()) == "pass"


def test_a_report_check_stands_if_no_report_has_a_failure(github, comment):
    github.run("fix").job(*WHOLE)
    github.check_run("Test Results", "failure", title="1 fail")
    assert status(comment()) == "fail"


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("{uses: re-actors/alls-green@v1, with: {jobs: '${{ toJSON(needs) }}'}}", "pass"),
        ("{run: 'if [[ ${{ needs.test.result }} != success ]]; then exit 1; fi'}", "pass"),
        ("{run: 'echo ${{ needs.test.result }} && coverage report --fail-under 90'}", "fail"),
        ("{run: exit 1}", "fail"),
    ],
)
def test_a_job_that_only_sums_up_others_is_not_judged_again(github, comment, step, expected):
    jobs = f"jobs:\n  green:\n    needs: test\n    if: always()\n    steps:\n      - {step}"
    github.trunk_files[".github/workflows/ci.yml"] = f"on: [push, pull_request]\n{jobs}"
    for branch in ("main", "fix"):
        run = github.run(branch)
        run.job(*BROKEN)
        run.job("green", "failure", log(), start=10)
    assert status(comment()) == expected


@pytest.mark.parametrize(
    ("step", "on_trunk", "expected"),
    [
        ("Smoke run", "success", "fail"),
        ("Smoke run", "failure", "pass"),
        ("Publish test report", "success", "pass"),
    ],
)
def test_an_excused_test_does_not_account_for_a_second_failed_step(github, comment, step, on_trunk, expected):
    github.run("main").job(*BROKEN, steps={"Run tests": "failure", step: on_trunk})
    github.run("fix").job(*BROKEN, steps={"Run tests": "failure", step: "failure"})
    assert status(comment()) == expected
