"""A pass counts only if it repeated the experiment, and a new test has to pass more than once."""

import shlex
import time

from qtest.runner.experiments.leftovers import Leftovers
from tests.runner.project import BIN, FLAKE, passing

SHUFFLER = """
import random

def pytest_addoption(parser): parser.addoption("--randomly-seed", default="default")
def pytest_runtest_call(item):
    seed = item.config.option.randomly_seed
    random.seed(None if seed == "default" else int(seed))
"""
DEPENDENTS = """
@pytest.mark.dependency()
def test_create(): assert nth_time("create") > 1

@pytest.mark.dependency(depends=["test_create"])
def test_read(): assert nth_time("read") > 1

@pytest.mark.dependency(depends=["test_read"])
def test_delete(): assert 1 == 2
"""


def test_every_try_and_the_printed_command_meet_the_same_random_inputs(project):
    project.write(SHUFFLER, "conftest.py")
    project.write("""
        import random
        from hypothesis import Phase, given, settings, strategies

        def fail(name, value):
            with open(f"../{name}", "a") as file: print(value, file=file)
            assert 0

        def test_random(): fail("random", random.random())

        @settings(phases=[Phase.generate], deadline=None)
        @given(strategies.integers(10**6, 10**12))
        def test_given(number):
            if number > 10**9: fail("given", number)
    """)
    run = project.run("-phypothesispytest", "--tb=line", retries=1)
    command = shlex.split(run.failures["test_given"]["reproduce"])
    project.call(*command, "test_it.py::test_random", PATH=BIN)
    for name in ("random", "given"):
        values = (project.root.parent / name).read_text().split()
        assert len(values) >= 3 and len(set(values)) == 1


def test_pass_that_may_rest_on_a_file_of_the_run_confirms_nothing(project):
    project.write("def test_reads(): open('made').close()\ndef test_writes(): Path('made').touch()")
    run = project.run(retries=1)
    assert (run.code, run.failures["test_reads"]["confirmed"]) == (3, False)
    assert "made" in run.failures["test_reads"]["reason"] and (project.root / "made").exists()


def test_leftovers_are_all_that_changed_except_the_files_of_tools(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qtest.runner.experiments.leftovers.MAX_NAMED", 100)
    for name in ("kept", "edited", "removed"):
        (tmp_path / name).touch()
    leftovers = Leftovers(tmp_path, ["*.log"], "Run folder: here")
    leftovers.include(tmp_path, [str(tmp_path / "reports/junit.xml")])
    time.sleep(0.05)  # The clock of files is coarse.
    of_tools = (
        "a.log",
        ".coverage",
        "__pycache__/a.pyc",
        "reports/junit.xml",
        ".pytest_cache/v/cache/nodeids",
    )
    for name in ("edited", "passing", ".pytest_cache/v/model", "__pycache__/kernel.nbi", *of_tools):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")
    (tmp_path / "tee.txt").write_text("Run folder: here\n")
    (tmp_path / "folder").mkdir()
    (tmp_path / "removed").unlink()
    leftovers.look()
    (tmp_path / "passing").unlink()
    leftovers.look()
    assert leftovers.some() == [
        ".pytest_cache/v/model",
        "__pycache__/kernel.nbi",
        "edited",
        "folder",
        "passing",
        "removed",
    ]


def test_random_id_runs_after_a_crash_but_its_pass_on_retry_confirms_nothing(project):
    project.write("""
        def test_crash():
            if nth_time("crash") == 1: segfault()

        @pytest.mark.parametrize("key, is_flaky", [(os.urandom(8).hex(), n == 1) for n in range(3)])
        def test_key(key, is_flaky): assert not is_flaky or nth_time("key") > 1
    """)
    run = project.run("--replay-budget=0", retries=1)
    (doubted,) = run.results.doubts
    assert (run.passed, doubted.endswith("-True]"), set(run.verdicts.values())) == (2, True, {"flaky"})


def test_dependents_of_a_flake_run_and_are_retried_after_their_prerequisites(project):
    project.write(DEPENDENTS)
    run = project.run("-ppytest_dependency", retries=2)
    assert run.verdicts == {"test_create": "flaky", "test_read": "flaky", "test_delete": "new"}


def test_dependent_runs_though_its_prerequisite_is_in_another_shard_or_else_is_missing(project):
    project.write(DEPENDENTS.replace('nth_time("create") > 1', "True"))
    names = '[["test_it.py::test_create", "test_it.py::test_delete"], ["test_it.py::test_read"]]'
    (project.root / "plan.json").write_text(f'{{"schema": 1, "shards": {names}}}')
    shard = ("-ppytest_dependency", "--plan=plan.json", "--shard=2/2")
    held_back = project.run(*shard, "--replay-budget=0")
    assert held_back.verdicts == {"test_read": "missing"}
    assert project.run(*shard).verdicts == {"test_read": "new"}
    assert project.qtest("rerun", held_back.folder).returncode == 0 and project.count("read") == 2


def test_each_try_of_a_plugin_that_retries_inside_the_call_counts(project):
    conftest = """
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport(item):
            report = yield
            if report.failed:
                report.outcome = "retried"
                item.ihook.pytest_runtest_logreport(report=report)
                call = pytest.CallInfo.from_call(item.runtest, "call")
                second = pytest.TestReport.from_item_and_call(item, call)
                item.ihook.pytest_exception_interact(node=item, call=call, report=second)
                item.ihook.pytest_runtest_teardown(item=item, nextitem=None)
                item.ihook.pytest_runtest_setup(item=item)
                item.runtest()
                report.outcome, report.longrepr = "passed", None
            return report
    """
    project.write(conftest, "conftest.py")
    project.write("def test_it(): assert nth_time('it') > 2")
    run = project.run()
    assert (run.code, run.outcomes("test_it")) == (0, ["failed", "failed", "passed"])


def test_new_test_that_flakes_fails_the_change_and_one_that_needs_company_does_not(project):
    (project.root / ".gitignore").write_text(".*\n__pycache__\n")
    old = "state = []\ndef test_old(): state.append(nth_time('old'))\n"
    project.write(old)
    project.commit()
    project.qtest("record", project.run().folder, "--history", ".history")
    new = "def test_race(): assert nth_time('race') % 3\ndef test_needy(): assert state"
    project.write(old + new + passing(1))
    run = project.run("--history", ".history")
    assert (run.code, run.passed, run.verdicts) == (1, 3, {"test_race": "new"})
    assert run.outcomes("test_race") == ["passed", "passed", "failed"]
    assert len(run.tries("test_ok_0")) > 3 and len(run.tries("test_old")) == 1
    assert "test_needy passes only after other tests" in run.process.stderr


def test_repeat_runs_each_test_so_often_and_excuses_nothing(project):
    project.write(FLAKE + "def test_crash():\n    if nth_time('crash') == 2: segfault()\n" + passing(1))
    done = project.qtest("run", "--repeat", "3", ".")
    assert (done.returncode, project.count("flake"), project.count("crash")) == (1, 3, 3)
    assert "test_flake failed 1 of 3 (95% interval: 6.1% to 79.2%)" in done.stdout
    assert "test_ok_0 failed 0 of 3" in done.stdout
