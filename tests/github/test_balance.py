"""Generated scenes: an innocent change passes, and with one further failure of any kind it does not."""

import random

import pytest

from qtest.triage.github.judging import steps
from tests.github.scenes import MYPY, NETWORK, WRONG, log, status
from tests.github.world import junit, sha

NEW = "KeyError: 'axis'"


def report(name, error=None, other=None):
    return junit(test_add=error, test_mul=other).replace("TestOps", f"Test_{name[-2]}")


def run_jobs(run, broken, names):
    for name in names:
        run.job(
            name,
            "failure" if name in broken else "success",
            log(),
            report(name, WRONG if name in broken else None),
        )
    return run


def innocent(github, draw):
    """Returns a run of the change's with the job ``test (a)``."""
    workflows = {"ci": ["test (a)", "test (b)"], "slow": ["test (c)"]}
    broken = {name for names in workflows.values() for name in names if draw.random() < 0.4}
    if draw.random() < 0.5:
        github.trunk_files["qtest.toml"] = '[bot.configs]\n"test (*)" = "linux"'
    github.commit("head", "fix")
    github.pull(7, "fix")
    github.commit("base", "main")
    for workflow, names in workflows.items():
        run_jobs(github.run("main", workflow=workflow), broken, names)
    if draw.random() < 0.3:
        github.run("fix").job("test (a)", "cancelled")
    if draw.random() < 0.3:
        github.run("fix", "pull_request_target", "labeler").job("label")
    runs = [github.run("fix", workflow=workflow) for workflow in workflows]
    if draw.random() < 0.3:
        runs[0].job("test (a)", "failure", log(NETWORK))
        runs[0].next_attempt("test (a)")
    for run, names in zip(runs, workflows.values(), strict=True):
        run_jobs(run, broken, names)
    if draw.random() < 0.3:
        github.run("fix").job("test (a)", "skipped")
    return runs[0]


def again(run, conclusion, *details, **more):
    run.next_attempt("test (a)")
    run.job("test (a)", conclusion, *details, **more)


FAULTS = {
    "test": lambda github, run: again(run, "failure", log(), report("test (a)", other=NEW)),
    "test in a green job": lambda github, run: again(run, "success", None, report("test (a)", other=NEW)),
    "line of the log": lambda github, run: again(run, "failure", log(MYPY), report("test (a)")),
    "no log": lambda github, run: again(run, "failure"),
    "cut report": lambda github, run: again(run, "failure", log(), report("test (a)", WRONG)[:-40]),
    "timeout": lambda github, run: again(run, "cancelled", annotation="exceeded the maximum execution time"),
    "new job": lambda github, run: run.job("types", "failure", log(MYPY)),
    "push": lambda github, run: github.run("fix", "push").job(
        "test (a)", "failure", log(), report("test (a)", other=NEW)
    ),
    "newer run": lambda github, run: github.run("fix").job(
        "test (a)", "failure", log(), report("test (a)", other=NEW)
    ),
    "workflow": lambda github, run: github.run(
        "fix", workflow="docs", status="completed", conclusion="failure"
    ),
    "check run": lambda github, run: github.check_run("coverage", "failure"),
    "status": lambda github, run: github.statuses.append(
        (sha("head"), {"context": "rocm", "state": "error"})
    ),
}


@pytest.mark.parametrize("seed", range(len(FAULTS)))
def test_one_further_failure_ends_a_pass(github, comment, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(steps, "LARGE", draw.choice([1, 25]))
    run = innocent(github, draw)
    assert status(comment()) == "pass"
    kind = list(FAULTS)[seed % len(FAULTS)]
    FAULTS[kind](github, run)
    assert status(comment()) != "pass", kind
