"""Artifacts: whose they are, and how little they are trusted."""

import gzip
import json
import math
import subprocess
import sys

import pytest

from tests.github.scenes import BROKEN, MYPY, NETWORK, WHOLE, WRONG, log, record_trunk, sections, status
from tests.github.world import junit, sha, zipped

pytestmark = pytest.mark.usefixtures("pull")


def run_folder(report, job="test", config="x86", junit_path="junit.xml", **claims):
    entry = {"name": job, "config": config, "conclusion": "success", "junit": [junit_path]}
    return {
        "run.json": json.dumps({"id": 1, "commit": "abc", "jobs": [entry], **claims}),
        "junit.xml": report,
    }


def written(bot, folder):
    bot("--dry-run", "--out", folder)
    return json.loads((folder / "7/head/run.json").read_text())


@pytest.mark.parametrize(
    ("artifact", "jobs"),
    [
        ("results-3.1", ["test (3.1)", "test (3.11)", "lint"]),
        ("junit-x86-2-2", ["test (x86, 2, 2)", "test (x86, 1, 2)", "test (arm, 2, 2)"]),
        ("junit-1-2", ["test (1, 2)", "test (2, 1)"]),
        ("unit", ["unit", "unit-windows"]),
        ("junit", ["tests", "lint"]),
    ],
)
def test_an_artifact_goes_to_the_job_that_it_is_named_after(github, bot, tmp_path, artifact, jobs):
    run = github.run("fix")
    for name in sorted(jobs):
        run.job(name)
    run.artifact(artifact, {"deep/down/report.xml": junit(test_add=None), "coverage.xml": "<coverage/>"})
    reporting = [(job["name"], len(job["junit"])) for job in written(bot, tmp_path)["jobs"] if "junit" in job]
    assert reporting == [(jobs[0], 1)]


def test_an_artifact_that_fits_several_jobs_is_judged_alone_and_excuses_none_of_them(github, comment):
    run = github.run("fix")
    run.job("test (a)", "failure", log(MYPY))
    run.job("test (b)")
    run.artifact("results", {"junit.xml": junit(test_add=WRONG)})
    body = comment()
    assert sections(body) == {"New": 2}
    assert "Job `artifact results`" in body


def test_artifacts_of_one_name_are_told_apart_by_their_time(github, comment):
    run = github.run("fix")
    run.job("test", "failure", log(), junit(test_add=WRONG))
    run.next_attempt("test")
    run.job("test", report=junit(test_add=None))
    body = comment()
    assert (status(body), sections(body)) == ("pass", {"Flaky": 1})
    assert "(1 confirmed)" in body


def test_the_shards_of_a_config_are_compared_together(github, comment):
    github.trunk_files["qtest.toml"] = '[bot.configs]\n"test (*)" = "linux"'
    base, head = github.run("main"), github.run("fix")
    base.job("test (1)", "failure", log(), junit(test_add=WRONG))
    base.job("test (2)", report=junit(test_mul=None))
    head.job("test (1)", report=junit(test_mul=None))
    head.job("test (2)", "failure", log(), junit(test_add=WRONG))
    assert sections(comment()) == {"Broken on trunk": 1}


def test_what_an_artifact_claims_about_the_run_is_ignored(github, bot, tmp_path):
    run = github.run("fix")
    run.job("test", "failure", log(MYPY))
    claims = {"pull_request": 99, "base": "0" * 40, "changed_files": ["tests/test_ops.py"]}
    run.artifact("anything", run_folder(junit(test_add=None), **claims))
    found = written(bot, tmp_path)
    assert (found["commit"], found["base"], found["pull_request"]) == (sha("head"), sha("first"), 7)
    assert found["changed_files"] == ["quant/ops.py"]
    assert [(job["conclusion"], job["config"]) for job in found["jobs"]] == [("failure", "x86")]


def test_an_attempt_that_uploaded_nothing_keeps_its_config(github, comment):
    run = github.run("fix")
    run.job("test", "failure", log(NETWORK))
    run.next_attempt("test")
    run.job("test")
    run.artifact("run-attempt-2", run_folder(junit(test_add=None)))
    body = comment()
    assert (status(body), sections(body)) == ("pass", {"Infrastructure": 1})


def test_a_pending_job_is_not_taken_for_one_that_did_not_run(github, comment):
    base = github.run("main")
    base.job("test")
    base.artifact("run", run_folder(junit(test_add=None)))
    github.run("fix").job("test", None)
    assert sections(comment()) == {"Unfinished jobs": 1}


@pytest.mark.parametrize(
    ("content", "fields", "cause"),
    [
        ({"junit.xml": ""}, {"expired": True}, "it has expired"),
        ({"junit.xml": ""}, {"digest": "sha256:00"}, "does not match its digest"),
        ({"junit.xml": ""}, {"size_in_bytes": 10**9}, "max_artifact_megabytes"),
        (b"\0" * 1_000_001, {"size_in_bytes": 1}, "larger than the limit"),
        (zipped({"junit.xml": " " * 21_000_000}), {}, "expands to"),
        (zipped({"junit.xml": ""})[:40], {}, "not a readable zip"),
        (run_folder("", junit_path="../../logs/1.log"), {}, "leaves the run folder"),
        (run_folder("", schema=99), {}, "has schema 99"),
    ],
    ids=["expired", "digest", "large", "larger than listed", "expands", "cut", "path", "newer"],
)
def test_a_failed_job_with_an_unreadable_artifact_is_not_excused(github, comment, content, fields, cause):
    github.trunk_files["qtest.toml"] = "[bot]\nmax_artifact_megabytes = 1"
    for branch in ("main", "fix"):
        run = github.run(branch)
        run.job("test", "failure", log(), junit(test_add=WRONG))
    run.artifact("more-results", content, **fields)
    body = comment()
    assert (status(body), sections(body)) == ("fail", {"Unexplained": 1, "Broken on trunk": 1})
    assert cause in body
    assert comment() == body


@pytest.mark.parametrize(
    "pack", [str.encode, lambda text: gzip.compress(text.encode()), lambda text: text.encode("utf-16")]
)
def test_an_artifact_that_is_no_zip_is_one_file(github, comment, pack):
    run = github.run("fix")
    run.job("test")
    run.artifact("results", pack(junit(test_add=WRONG)))
    assert sections(comment()) == {"New": 1}


@pytest.mark.parametrize(
    ("name", "content", "fields"),
    [
        ("acme~quant~TEST1.dockerbuild", gzip.compress(b"record"), {}),
        ("test.log", b"we wrote <testsuite> to disk", {}),
        ("test-output", zipped({"core": " " * 21_000_000}), {}),
        ("image", b"", {"size_in_bytes": 10**9}),
        ("wheel", b"", {"expired": True}),
    ],
    ids=["build record", "text", "expands", "large", "expired"],
)
def test_an_artifact_without_a_report_voids_nothing(github, comment, name, content, fields):
    github.trunk_files["qtest.toml"] = "[bot]\nmax_artifact_megabytes = 1"
    for branch in ("main", "fix"):
        run = github.run(branch)
        run.job(*BROKEN)
    run.artifact(name, content, **fields)
    assert status(comment()) == "pass"


@pytest.mark.parametrize(
    ("trouble", "expected"), [("expired", "pass"), (410, "pass"), (503, "rerun"), ("cut", "fail")]
)
def test_a_green_job_whose_report_cannot_be_had(github, comment, trouble, expected):
    github.run("main").job("test", report=junit(test_add=None))
    run = github.run("fix")
    run.job("test")
    content = zipped({"junit.xml": junit(test_add=None, test_mul=None)})
    run.artifact("junit", content[:40] if trouble == "cut" else content, expired=trouble == "expired")
    if isinstance(trouble, int):
        github.fail(f"/artifacts/{run.artifacts[0]['id']}/", trouble, times=math.inf)
    body = comment()
    assert status(body) == expected
    assert "The artifact junit was not read" in body


def test_an_expired_wheel_does_not_hide_that_tests_have_vanished(github, comment):
    github.run("main").job(*WHOLE)
    run = github.run("fix")
    run.job("test", report=junit(test_other=None).replace("test_ops", "test_other"))
    run.artifact("wheel", b"", expired=True)
    assert sections(comment()) == {"Missing": 2}


def test_artifacts_that_are_not_wanted_are_not_downloaded(github, comment):
    github.trunk_files["qtest.toml"] = '[bot]\nartifacts = ["junit-*"]'
    run = github.run("fix")
    run.job("test", report=junit(test_add=None))
    run.artifact("wheel", b"no archive")
    assert "wheel" not in comment()
    assert len(github.sent("/zip$")) == 1


def upload_real_shards(run, folder):
    """Runs two shards for real, and gives the workflow run their output and run folders."""
    tests = (f"def test_{name}():\n    assert {name!r} == 'a'\n" for name in "abc")
    (folder / "test_small.py").write_text("".join(tests))
    for shard in (1, 2):
        name, out = f"suites ({shard})", folder / f"out-{shard}"
        options = ["--out", out, "--shard", f"{shard}/2", "--retries", "0", "--job", name, "test_small.py"]
        command = [sys.executable, "-m", "qtest", "run", *options]
        ran = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        run.job(name, "failure" if ran.returncode else "success", log(*ran.stdout.splitlines()))
        files = {path.name: path.read_bytes() for path in out.iterdir() if path.is_file()}
        run.artifact(f"run-suites-{shard}-attempt-1", files)


def test_real_shards_are_compared_by_config_and_their_journals_show_an_absent_one(github, comment, tmp_path):
    base, head = github.run("main"), github.run("fix")
    upload_real_shards(base, tmp_path)
    times = {"started_at": head.fields["created_at"], "completed_at": None}
    head.jobs = [job | times for job in base.jobs]
    head.artifacts = [artifact | {"created_at": github.tick()} for artifact in base.artifacts]
    head.fields |= {"status": "completed", "conclusion": "failure"}
    assert sections(comment()) == {"Broken on trunk": 2}
    del head.jobs[1], head.artifacts[1]
    assert sections(comment())["Missing"] == 1


@pytest.mark.parametrize(("conclusion", "expected"), [(None, "rerun"), ("success", "pass")])
def test_a_job_without_its_run_folder_may_share_the_config_of_another(
    github, bot, comment, tmp_path, conclusion, expected
):
    for branch in ("main", "fix"):
        run = github.run(branch)
        for name in ("Unit", "Slow"):
            job = run.job(name)
            run.artifact(f"run-{name}", run_folder(junit(test_add=None).replace("Ops", name), job=name))
    history = record_trunk(bot, tmp_path)
    del github.runs[0]
    job["conclusion"], run.artifacts[-1]["expired"] = conclusion, True
    assert status(comment("--history", history)) == expected
