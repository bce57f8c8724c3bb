"""``qtest rerun`` repeats what blocks a run, as that run did it."""

import shutil

from qtest.runner.arguments import SUITES
from qtest.runner.command import Command
from qtest.runner.reruns import requests
from qtest.triage.model.report import Failure, Status, Verdict
from qtest.triage.model.results import Results
from qtest.triage.model.run import Job
from tests.runner.project import FLAKE, Judged, Project, passing


def test_only_blocking_failures_run_again_with_their_seeds_and_options_on_another_host(project, tmp_path):
    project.write("def pytest_addoption(parser): parser.addoption('--data')", "conftest.py")
    project.write("import no_such_module" + passing(2), "tests/test_import.py")
    body = "assert 0, (request.config.option.data, request.config.option.qtest_seed, hash('a'))"
    project.write(f"{FLAKE}{passing(1)}def test_bad(request): {body}", "tests/test_it.py")
    options = ("--data", "tests", "--qtest-tier=nightly")
    first = project.run(*options, paths=["tests"], retries=1, PYTHONHASHSEED="5")
    assert first.verdicts == {"tests/test_import.py": "new", "test_flake": "flaky", "test_bad": "new"}

    here = Project(tmp_path / "here")
    shutil.copytree(project.root, here.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    here.write(passing(2), "tests/test_import.py")
    again = Judged(here.qtest("rerun", first.folder, "--retries=0", "--format=json"))
    assert (again.code, again.report["tests"]["total"], again.passed) == (1, 3, 2)
    assert again.failures["test_bad"]["headline"] == first.failures["test_bad"]["headline"]


def test_run_without_a_blocking_test_is_not_run_again(project):
    (project.root / "green.xml").write_text('<testsuite><testcase classname="a" name="b"/></testsuite>')
    done = project.qtest("rerun", "green.xml")
    assert (done.returncode, done.stderr) == (0, "green.xml has no blocking test to run again.\n")


def test_shards_of_a_rerun_divide_the_failures(project):
    project.write("def test_a(): assert 0\ndef test_b(): assert 0\ndef test_c(): assert 0", "test_it.py")
    cases = "".join(
        f'<testcase classname="test_it" name="test_{name}"><failure/></testcase>' for name in "abc"
    )
    (project.root / "red.xml").write_text(f'<testsuite name="pytest">{cases}</testsuite>')
    shards = [project.qtest("rerun", "red.xml", f"--shard={index}/2", "--retries=0") for index in (1, 2)]
    ran = [[name for name in "abc" if f"test_it.py::test_{name}" in done.stdout] for done in shards]
    assert sorted(ran[0] + ran[1]) == ["a", "b", "c"]


def test_a_failure_of_the_whole_job_stands_in_every_shard(project):
    project.write("def test_a(): pass", "test_it.py")
    cases = '<testcase classname="test_it" name="test_a"><failure/></testcase><error message="coverage"/>'
    (project.root / "red.xml").write_text(f'<testsuite name="pytest">{cases}</testsuite>')
    shards = [project.qtest("rerun", "red.xml", f"--shard={index}/2", "--format=json") for index in (1, 2)]
    assert [done.returncode for done in shards] == [1, 1]
    (ran,) = [Judged(done) for done in shards if done.stdout]
    assert (ran.report["status"], ran.passed, ran.failures[None]["headline"]) == ("fail", 1, "coverage")


def test_the_tests_that_an_early_stop_left_make_up_for_it(project):
    project.write("def test_a(): assert nth_time('a') > 1" + passing(1))
    first = project.run("-x")
    assert first.verdicts == {"test_a": "new", "test_ok_0": "missing", None: "unknown"}
    assert project.qtest("rerun", first.folder).returncode == 0


def test_suites_of_another_installation_are_found_in_this_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    there = Command("0", ("--rootdir=/host/qtest", "-pno:cacheprovider", "--qtest-seed=7"), "/host/qtest")
    job = Job("job", "config", "failure", Results(rerun_command=there.words))
    failure = Failure(job, "suites/ops/test_quantize.py::test_it", Verdict.NEW, False, Status.FAIL, "", "")
    (request,) = requests([failure], ["-x"], tmp_path)
    assert request.arguments.words[-3:] == (str(SUITES / "ops/test_quantize.py"), "--qtest-seed=7", "-x")
    assert "/host" not in str(request.arguments)


def test_command_is_read_back():
    command = Command("7", ("-o", "a=b c"), "inner")
    assert (Command.read(command.words), Command.read(("cargo", "test", "{name}"))) == (command, Command())
