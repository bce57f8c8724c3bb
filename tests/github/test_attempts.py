"""Reruns and newer runs on one commit: what a later attempt clears, and what it does not."""

import pytest

from tests.github.scenes import BROKEN, MYPY, NETWORK, WHOLE, WRONG, log, sections, status
from tests.github.world import junit

pytestmark = pytest.mark.usefixtures("pull")


def test_a_rerun_of_one_matrix_job_clears_nothing_in_another_of_its_config(github, comment):
    github.trunk_files["qtest.toml"] = '[bot.configs]\n"test (*)" = "linux"'
    run = github.run("fix")
    run.job("test (3.11)", "failure", log(), junit(test_add=WRONG))
    run.job("test (3.12)", "failure", log(NETWORK))
    run.next_attempt("test (3.12)")
    run.job("test (3.12)", report=junit(test_add=None))
    assert sections(comment()) == {"New": 1, "Infrastructure": 1}


def test_a_rerun_of_a_namesake_clears_nothing(github, comment):
    run = github.run("fix")
    first = run.job("test", "failure", log(NETWORK))
    run.job("test", "failure", log(MYPY), start=2)
    run.next_attempt()
    run.jobs[:] = [job for job in run.jobs if job is first or job["started_at"] != first["started_at"]]
    run.job("test")
    assert sections(comment()) == {"New": 1, "Infrastructure": 1}


def test_a_rerun_of_all_jobs_leaves_only_the_log_of_the_first_attempt(github, comment):
    github.run("main").job(*WHOLE)
    run = github.run("fix")
    summary = ("=== short test summary info ===", f"FAILED tests/test_ops.py::TestOps::test_add - {WRONG}")
    run.job("test", "failure", log(*summary, "=== 1 failed, 1 passed in 1.00s ==="), junit(test_add=WRONG))
    run.rerun_all()
    run.job(*WHOLE)
    body = comment()
    assert (status(body), sections(body)) == ("pass", {"Flaky": 1})


@pytest.mark.parametrize("cancelled", ["test (x86)", "test", None])
def test_a_newer_run_replaces_one_that_it_cancelled(github, comment, cancelled):
    older = github.run("fix", status="completed", conclusion="cancelled")
    if cancelled:
        older.job(cancelled, "cancelled")
    github.run("fix").job("test (x86)")
    assert status(comment()) == "pass"


@pytest.mark.parametrize(
    "newer",
    [
        lambda run: run.fields.update(status="completed", conclusion="skipped"),
        lambda run: run.job("label"),
        lambda run: (run.job("label"), run.job("test", "skipped")),
        lambda run: run.job("test", steps={"Run tests": "skipped"}),
        lambda run: run.job("test"),
        lambda run: run.job("test", report=junit(test_mul=None)),
        lambda run: run.job("test", "cancelled"),
    ],
    ids=["run", "job absent", "job", "step", "no report", "test", "cancelled"],
)
def test_a_newer_run_that_skips_the_tests_hides_no_failure(github, comment, newer):
    github.run("fix").job(*BROKEN)
    newer(github.run("fix"))
    body = comment()
    assert (status(body), sections(body)["New"]) == ("fail", 1)


@pytest.mark.parametrize("newer", [{"steps": {"Run tests": "skipped"}}, {"conclusion": "cancelled"}])
def test_nor_does_it_on_a_newer_base(github, comment, newer):
    github.run("fix").job("types", "failure", log(MYPY))
    github.commit("later", "main")
    github.run("fix").job("types", **newer)
    assert status(comment()) != "pass"


def test_a_run_that_cancels_the_tests_and_then_skips_them_does_not_pass(github, comment):
    github.run("fix").job("test (x86)", "cancelled")
    newer = github.run("fix")
    newer.job("label")
    newer.job("test", "skipped")
    assert status(comment()) == "rerun"


def test_a_run_on_a_newer_base_replaces_the_older_and_shows_no_flake(github, comment):
    github.run("fix").job(*BROKEN)
    github.commit("repair", "main")
    github.run("fix").job(*WHOLE)
    body = comment()
    assert (status(body), sections(body)) == ("pass", {})


def test_tests_that_only_the_push_ran_are_not_missing(github, comment):
    github.run("main").job(*WHOLE)
    github.run("fix", "push").job(*WHOLE)
    merged = github.run("fix")
    merged.job("lint")
    merged.job("test", "skipped")
    body = comment()
    assert status(body) == "pass"
    assert "2 passed" in body


def test_an_excused_failure_of_the_merge_hides_no_other_of_the_push(github, comment):
    for branch in ("main", "fix"):
        github.run(branch).job(*BROKEN)
    github.run("fix", "push").job(
        "test", "failure", log(), junit(test_add=WRONG, test_mul="KeyError: 'axis'")
    )
    body = comment()
    assert sections(body) == {"New": 1, "Broken on trunk": 1}
    assert "`test (push)`" in body
