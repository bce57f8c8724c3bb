import pytest

from tests.github.scenes import MYPY, NETWORK, log, sections, status


@pytest.fixture
def run(github, pull):
    run = github.run("fix")
    run.job("build", "failure", log(NETWORK))
    return run


def test_nothing_is_rerun_unasked(github, run, bot, comment):
    body = comment()
    bot("--rerun", "--dry-run")
    assert (status(body), sections(body)) == ("rerun", {"Infrastructure": 1})
    assert "(1 unconfirmed)" in body
    assert not github.reruns


def test_a_rerun_that_passes_confirms_the_excuse(github, run, comment):
    github.pull(7, "fix", labels=["qtest-rerun"])
    assert "Rerunning `build`" in comment()
    assert status(comment()) == "rerun"
    run.job("build")
    body = comment()
    assert (status(body), github.reruns) == ("pass", [["build"]])
    assert "(1 confirmed)" in body


def test_a_rerun_that_gets_further_and_fails_withdraws_it(github, run, comment):
    comment("--rerun")
    run.job("build", "failure", log(MYPY))
    assert sections(comment("--rerun")) == {"New": 1}
    assert github.reruns == [["build"]]


def test_reruns_are_bounded(github, run, comment):
    for _ in range(2):
        comment("--rerun")
        run.job("build", "failure", log(NETWORK))
    assert "Not rerun, at the limit of 2 reruns: `build`" in comment("--rerun")
    assert github.reruns == [["build"], ["build"]]


def test_the_bound_holds_where_attempts_look_alike(github, run, comment):
    times = {key: run.jobs[0][key] for key in ("started_at", "completed_at")}
    for _ in range(2):
        comment("--rerun")
        run.job("build", "failure", log(NETWORK)).update(times)
    comment("--rerun")
    assert len(github.reruns) == 2


def test_one_request_reruns_all_if_all_failed_jobs_deserve_it(github, run, comment):
    run.job("docs", "cancelled")
    run.job("lint")
    comment("--rerun")
    assert github.reruns == [["build", "docs"]]


def test_beside_a_real_failure_jobs_are_rerun_one_after_another(github, run, comment):
    run.job("docs", "failure", log(NETWORK))
    run.job("types", "failure", log(MYPY))
    assert "Next: `docs`" in comment("--rerun")
    run.job("build")
    comment("--rerun")
    assert github.reruns == [["build"], ["docs"]]


def test_a_run_in_progress_is_left_alone(github, run, comment):
    run.job("slow", None)
    comment("--rerun")
    assert not github.sent("rerun")


@pytest.mark.parametrize(
    ("fault", "words"), [({"status": 403}, "actions: write"), ({"then": "hang up"}, "no answer")]
)
def test_a_rerun_that_fails_is_reported_and_not_repeated(github, run, comment, fault, words):
    github.fail("/rerun", **fault)
    assert words in comment("--rerun").replace("`", "")
    assert len(github.sent("/rerun")) == 1


def test_a_run_that_was_cancelled_before_it_had_a_job_is_rerun_whole(github, pull, comment):
    run = github.run("fix", status="completed", conclusion="cancelled")
    for _ in range(3):
        comment("--rerun")
        run.fields |= {"status": "completed", "conclusion": "cancelled"}
    assert github.reruns == [["CI"], ["CI"]]


def test_a_job_that_failed_beside_an_ignored_one_is_rerun_without_it(github, run, comment):
    github.trunk_files["qtest.toml"] = '[bot]\nignore_checks = ["deploy"]'
    run.job("docs", "failure", log(NETWORK))
    run.job("deploy", "failure", log(MYPY))
    comment("--rerun")
    assert github.reruns == [["build"]]
