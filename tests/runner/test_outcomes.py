"""What pytest reports of a test becomes one try, in the journal and in JUnit."""

import pytest
from junitparser import JUnitXml

from tests.runner.project import Project, passing

EVERY_KIND = r"""
def test_pass(record_property):
    record_property("backend", "qnnpack")
    record_property("other", object())
def test_fail():
    print("said \x1b[31m<this>\x00")
    assert 1 == 2
def test_huge(): raise ValueError("x" * 11_000_000)
def test_surrogate(): raise ValueError("\udc80")
@pytest.mark.skip(reason="not today")
def test_skip(): pass
@pytest.mark.xfail(reason="known")
def test_xfail(): assert 0
@pytest.mark.xfail(strict=True, reason="fixed?")
def test_strict_xpass(): pass
@pytest.mark.xfail
def test_xpass(): pass
def test_no_fixture(absent): pass

@pytest.fixture
def bad_end():
    yield
    raise OSError("teardown")
def test_call_and_teardown(bad_end): raise KeyError("call")

def test_crash_then_pass():
    if nth_time("crash") == 1: segfault()

@pytest.fixture
def flaky_end():
    yield
    assert nth_time("end") > 1
def test_flaky_teardown(flaky_end): pass

@pytest.mark.parametrize("text", ["a::b", "x y\n[z]", "é/--ü"])
def test_odd_id(text): assert nth_time(f"odd{len(text)}") > 1

@pytest.mark.flaky(reruns=2)
def test_rerun_plugin(): assert nth_time("plugin") > 2
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("outcomes") / "project")
    project.write(EVERY_KIND)
    run = project.run("-prerunfailures", retries=2)
    run.triaged_junit = project.triage(run.folder / "junit.xml")
    return run


@pytest.fixture(scope="module")
def cases(run):
    (suite,) = JUnitXml.fromfile(str(run.folder / "junit.xml"))
    assert (suite.tests, suite.failures, suite.skipped) == (16, 6, 2)
    return {case.name: case for case in suite}


def test_counts_are_of_tests_and_not_of_tries(run):
    assert run.report["tests"] == {
        "total": 16,
        "passed": 2,
        "failed": 6,
        "flaky": 6,
        "skipped": 2,
        "expected_failures": 1,
    }


@pytest.mark.parametrize(
    ("name", "outcomes"),
    [
        ("test_pass", "passed"),
        ("test_fail", "failed failed failed"),
        ("test_skip", "skipped"),
        ("test_xfail", "xfailed"),
        ("test_strict_xpass", "failed failed failed"),
        ("test_xpass", "passed"),
        ("test_crash_then_pass", "crashed passed"),
        ("test_flaky_teardown", "failed passed"),
        ("test_rerun_plugin", "failed failed passed"),
    ],
)
def test_tries(run, name, outcomes):
    assert run.outcomes(name) == outcomes.split()


def test_errors_say_what_and_where(run):
    def errors(name):
        return [(error.message.splitlines()[0], error.where) for error in run.tries(name)[0].errors]

    assert errors("test_fail") == [("AssertionError: assert 1 == 2", "")]
    assert errors("test_no_fixture") == [("fixture 'absent' not found", "setup")]
    assert errors("test_strict_xpass") == [("[XPASS(strict)] fixed?", "")]
    assert errors("test_call_and_teardown") == [("KeyError: 'call'", ""), ("OSError: teardown", "teardown")]
    assert errors("test_surrogate") == [(r"ValueError: \udc80", "")]
    assert len(run.tries("test_huge")[0].errors[0].detail) < 40_000


def test_skips_are_counted_by_reason_and_labels_are_kept(run):
    assert {"reason": "not today", "backend": "", "count": 1, "expected": False} in run.report["skips"]
    assert run.results.labels == {"test_it.py::test_pass": {"backend": "qnnpack"}}


def test_junit_keeps_every_try(cases):
    def tags(name):
        return [child.tag for child in cases[name]._elem if child.tag != "properties"]

    assert tags("test_pass") == []
    assert tags("test_fail") == ["failure", "rerunFailure", "rerunFailure", "system-out"]
    assert tags("test_crash_then_pass") == ["flakyFailure"]
    assert tags("test_rerun_plugin") == ["flakyFailure", "flakyFailure"]
    assert "said <this>" in cases["test_fail"].system_out


def test_junit_alone_gives_the_same_verdicts_as_the_journal(run):
    def verdicts(judged):
        return {failure["test"]: failure["verdict"] for failure in judged.report["failures"]}

    assert run.triaged_junit.report["tests"] == run.report["tests"]
    assert verdicts(run.triaged_junit) == verdicts(run)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_pass_under_a_repeated_id_does_not_excuse_the_failure(project, workers):
    project.write("def test_twice(): pass")
    project.write(
        """
        @pytest.hookimpl(wrapper=True)
        def pytest_pycollect_makeitem(collector, name):
            made = yield
            if name != "test_twice": return made
            return [pytest.Function.from_parent(collector, name=name, callobj=lambda: 1 / 0), *made]
    """,
        "conftest.py",
    )
    run = project.run(workers, retries=1)
    assert (run.passed, run.verdicts) == (1, {"test_twice": "new"})


def test_workers_that_collect_different_ids_still_run_every_test(project):
    project.write(
        "@pytest.mark.parametrize('name', [f'{os.getpid()}-{n}' for n in range(4)])\ndef test_it(name): pass"
    )
    run = project.run("-n2")
    assert (run.code, run.passed) == (0, 4)


def test_test_that_a_plugin_swallows_is_missing(project):
    project.write("def pytest_runtest_protocol(item): return item.name == 'test_ok_1' or None", "conftest.py")
    project.write(passing(3))
    assert project.run().verdicts == {"test_ok_1": "missing"}


def test_leaks_of_torch_state_are_named(project):
    project.write("""
        import torch

        def test_dtype(): torch.set_default_dtype(torch.float64)
        def test_puts_it_back(): torch.set_default_dtype(torch.float32)
        def test_grad(): torch.set_grad_enabled(False)
        def test_threads(): torch.set_num_threads(torch.get_num_threads() + 1)
        def test_engine():
            quantized = torch.backends.quantized
            quantized.engine = "none" if quantized.engine == "qnnpack" else "qnnpack"

        class TestTidy:
            @pytest.fixture(scope="class", autouse=True)
            @classmethod
            def half(cls):
                torch.set_default_dtype(torch.float16)
                yield
                torch.set_default_dtype(torch.float32)
            def test_one(self): pass
            def test_two(self): pass

        class TestUntidy(unittest.TestCase):
            @classmethod
            def setUpClass(cls): torch.set_default_dtype(torch.bfloat16)
            def test_first(self): pass
            def test_second(self): pass
    """)
    run = project.run()
    leaks = {test.rpartition("::")[2]: state.partition(":")[0] for test, state in run.results.leaks.items()}
    assert leaks == {
        "test_dtype": "default dtype",
        "test_grad": "grad mode",
        "test_threads": "threads",
        "test_engine": "quantized engine",
        "test_first": "default dtype",
    }
    assert run.code == 0 and "test_grad" in str(run.report["notes"])
