"""A failure of the session as a whole stands, whatever became of its tests."""

import pytest

from tests.runner.project import FLAKE, passing

LIBRARY = """
def one():
    return 1

def two():
    return 2
"""


@pytest.mark.parametrize(
    ("gate", "cause"),
    [
        ("def pytest_sessionfinish(session): print('FAIL 3 leaks'); session.exitstatus = 1", "FAIL 3 leaks"),
        ("def pytest_sessionfinish(session): session.exitstatus = session.exitstatus or 7", "status 7"),
        ("def pytest_unconfigure(): raise OSError('no upload')", "OSError: no upload"),
    ],
    ids=["always", "only if the tests passed", "after the session"],
)
def test_flake_does_not_hide_a_gate(project, gate, cause):
    project.write(gate, "conftest.py")
    project.write(FLAKE)
    run = project.run(retries=1)
    assert (run.code, run.verdicts) == (1, {"test_flake": "flaky", None: "new"})
    assert cause in run.failures[None]["headline"]


def test_plugin_that_passes_the_status_on_and_fails_only_a_retry_of_few_tests_blames_nobody(project):
    gate = "session.exitstatus = exitstatus | (len(session.items) < 2)"
    project.write(f"def pytest_sessionfinish(session, exitstatus): {gate}", "conftest.py")
    project.write(FLAKE + passing(1))
    run = project.run(retries=1)
    assert (run.code, run.verdicts) == (0, {"test_flake": "flaky"})


def test_status_of_a_worker_counts(project):
    conftest = """
        def pytest_sessionfinish(session):
            if hasattr(session.config, "workerinput"):
                session.exitstatus = 1
                __import__("atexit").register(os._exit, 3)
    """
    project.write(conftest, "conftest.py")
    project.write(passing(1))
    run = project.run("-n1")
    assert run.code == 1
    assert {error.message for error in run.results.errors} == {
        "Crashed: the process exited with status 3",
        "pytest ended with status 1 on a worker",
    }


@pytest.mark.skipif(not hasattr(pytest.ExitCode, "MAX_WARNINGS_ERROR"), reason="needs --max-warnings")
def test_limit_on_warnings_holds_though_a_test_failed(project):
    project.write("import warnings\ndef test_it(): warnings.warn('old'); assert 0")
    assert "warnings exceeded: 1 > 0" in project.run("--max-warnings=0").failures[None]["headline"]


def test_coverage_and_labels_survive_a_crash_and_the_gate_is_judged_on_all_sessions(project):
    (project.root / "library.py").write_text(LIBRARY)
    project.write("""
        import library

        def test_one(): library.one()
        def test_crash(record_property): record_property("op", "add"); segfault()
        def test_last(): segfault()
    """)
    run = project.run("-ppytest_cov", "--cov=library", "--cov-fail-under=80")
    assert [error.message for error in run.results.errors] == [
        "FAIL Required test coverage of 80% not reached. Total coverage: 75.00%"
    ]
    assert run.results.labels == {"test_it.py::test_crash": {"op": "add"}}
    assert "library.py" in run.process.stderr  # The table.


def test_coverage_that_only_a_flake_had_lowered_is_enough(project):
    (project.root / "library.py").write_text(LIBRARY)
    project.write("import library\ndef test_flake(): library.one(); assert nth_time('it') > 1; library.two()")
    run = project.run("-ppytest_cov", "--cov=library", "--cov-fail-under=100", "--cov-report=xml", retries=1)
    assert (run.code, run.verdicts) == (0, {"test_flake": "flaky"})
