"""Changes with many jobs, and the limit of 1,000 requests an hour."""

import pytest

from qtest.triage.github.judging import steps
from tests.github.scenes import MYPY, NETWORK, WRONG, log, record_trunk, sections, status
from tests.github.world import junit, sha

pytestmark = pytest.mark.usefixtures("pull")


@pytest.fixture
def few_are_many(monkeypatch):
    monkeypatch.setattr(steps, "LARGE", 2)
    monkeypatch.setattr(steps, "EARLY_FAILURES", 1)


def shard(run, number, error=None, module=None):
    """Each report differs from all others, as real ones do in their times."""
    report = (
        junit(test_add=error).replace("TestOps", f"Test{module or number}") + f"<!--{run.fields['id']}-->"
    )
    run.job(f"test ({number})", "failure" if error else "success", log(), report)


def shards(run, numbers):
    for number in numbers:
        shard(run, number)
    return run


def test_150_jobs_with_a_rerun_and_late_checks_take_under_two_thirds_of_the_limit(github, comment):
    workflows = {f"ci{first}": range(first, first + 50) for first in (0, 50, 100)}
    for workflow, numbers in workflows.items():
        shards(github.run("main", workflow=workflow), numbers)
    runs = [github.run("fix", workflow=workflow) for workflow in workflows]
    runs[0].job("build", "failure", log(NETWORK))
    for run, numbers in zip(runs, workflows.values(), strict=True):
        shards(run, numbers)
        assert status(comment("--rerun")) == "rerun"
    assert not github.sent("/zip$")
    runs[0].job("build")
    body = comment()
    assert (status(body), github.reruns) == ("pass", [["build"]])
    assert "150 passed" in body
    for context in ("coverage", "docs"):
        github.statuses.append((sha("head"), {"context": context, "state": "success"}))
        assert comment() == body
    assert len(github.sent("/zip$")) == 300
    assert github.requests_left > 333


@pytest.mark.usefixtures("few_are_many")
class TestInSteps:
    def test_a_new_failure_costs_only_its_own_reports(self, github, comment):
        shards(github.run("main"), range(4))
        shard(shards(github.run("fix"), range(3)), 3, WRONG)
        body = comment()
        assert sections(body) == {"New": 1}
        assert "passed on the base" in body
        assert "not counted yet" in body
        assert len(github.sent("/zip$")) == 2

    def test_a_test_that_was_in_another_shard_on_the_base_is_found_there(self, github, comment):
        github.trunk_files["qtest.toml"] = '[bot.configs]\n"test (*)" = "linux"'
        shards(github.run("main"), range(1, 5))
        head = shards(github.run("fix"), (1, 2))
        shard(head, 3, module=4)
        shard(head, 4, WRONG, module=3)
        body = comment()
        assert sections(body) == {"New": 1}
        assert "passed on the base" in body

    @pytest.mark.parametrize(
        ("report", "verdict"), [(junit(test_add=WRONG), "New"), (junit(test_mul=None), "Missing")]
    )
    def test_it_passes_only_once_the_green_jobs_are_read(self, github, comment, report, verdict):
        shards(github.run("main"), range(4))
        shards(github.run("fix"), range(3)).job("test (3)", report=report)
        assert verdict in sections(comment())

    def test_a_history_spares_the_bases_reports(self, github, bot, comment, tmp_path):
        for branch in ("main", "fix"):
            shards(github.run(branch), range(3))
        history = record_trunk(bot, tmp_path)
        github.requests.clear()
        assert status(comment("--history", history)) == "pass"
        assert len(github.sent("/zip$")) == 3

    def test_without_enough_requests_it_waits_for_a_later_visit(self, github, comment):
        shards(github.run("fix"), range(3))
        github.requests_left = 45
        assert status(comment()) == "rerun"
        github.requests_left = 1000
        assert status(comment(target=["--recent"])) == "pass"

    def test_most_failures_are_put_off_until_all_checks_have_ended(self, github, comment):
        run = github.run("fix")
        for name in "abc":
            run.job(name, "failure", log(MYPY))
        run.job("slow", None)
        assert sections(comment()) == {"New": 1, "Unfinished jobs": 3}
        run.job("slow")
        assert sections(comment()) == {"New": 3}

    @pytest.mark.parametrize(
        "change",
        [
            lambda github: github.statuses.append((sha("head"), {"context": "rocm", "state": "failure"})),
            lambda github: github.trunk_files.update({"qtest.toml": ""}),
            lambda github: (github.runs[0].next_attempt("test (3)"), shard(github.runs[0], 3, module=9)),
        ],
        ids=["outside check", "configuration", "base"],
    )
    def test_a_verdict_is_kept_only_while_all_that_it_rests_on_is(self, github, bot, comment, change):
        github.trunk_files["qtest.toml"] = 'unstable_jobs = ["gpu"]'
        shards(github.run("main"), range(4))
        shards(github.run("fix"), range(4)).job("gpu", "failure", log(MYPY))
        assert status(comment()) == "pass"
        assert "nothing has changed" in bot().stderr
        change(github)
        assert status(comment()) == "fail"
