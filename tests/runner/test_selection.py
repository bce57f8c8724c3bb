"""What the user left out on purpose is told from what has vanished."""

import pytest

from qtest.triage.model.results import Results, not_selected
from tests.runner.project import passing

SELECTOR = """
def pytest_ignore_collect(collection_path): return collection_path.name == "test_stable.py" or None
def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if item.name != "test_ok_2"]
    config.hook.pytest_deselected(items=[object()])
"""


def test_choices_of_the_user_and_of_a_plugin_are_recorded_and_those_of_a_conftest_are_not(project):
    for name in ("in/test_a", "in/test_ignored", "in/test_stable", "in/test_hidden", "out/test_b", "test_c"):
        project.write(passing(3), f"{name}.py")
    project.write("collect_ignore = ['test_hidden.py']", "in/conftest.py")
    project.write(SELECTOR, "selector.py")
    options = ("-pselector", "-k", "not ok_1", "--ignore", "in/test_ignored.py")
    results = project.run(*options, paths=("in", "test_c.py::test_ok_0")).results
    left_out = {
        "in/test_a.py::test_ok_1": True,
        "in/test_a.py::test_ok_2": True,
        "in/test_ignored.py::test_ok_0": True,
        "in/test_stable.py::test_ok_0": True,
        "out/test_b.py::test_ok_0": True,
        "test_c.py::test_other": True,
        "in/test_hidden.py::test_ok_0": False,
        "in/test_gone.py::test_ok_0": False,
    }
    assert {test: not_selected(test, [results]) for test in left_out} == left_out


@pytest.mark.parametrize(
    ("scopes", "expected"),
    [([{"a"}], True), ([{"a"}, set()], False), ([{"a"}, {"ab/c.py::T"}], False), ([{"ab/c.py::t"}], True)],
)
def test_test_is_out_of_scope_only_if_no_job_was_asked_for_it(scopes, expected):
    assert not_selected("ab/c.py::T::t[x]", [Results(scope=scope) for scope in scopes]) is expected


def test_no_path_runs_the_projects_tests_under_its_own_names(project):
    (project.root / "pytest.ini").write_text("[pytest]\npython_files = check_*.py\ntestpaths = suites\n")
    project.write(
        "import parametrize, triage\ndef test_it(): assert parametrize.X == triage.X", "suites/check_it.py"
    )
    for name in ("parametrize.py", "triage.py"):
        project.write("X = 1", name)
    run = project.run(paths=())
    assert (run.code, run.passed, run.results.scope) == (0, 1, set())


def test_the_report_says_which_tests_wait_for_the_nightly_tier(project):
    project.write("import qtest\n@pytest.mark.nightly\ndef test_slow(): pass" + passing(2))
    done = project.qtest("run", "--qtest-seed=0", "-k", "not ok_1")
    assert done.stdout.endswith("; 1 test not selected, 1 test left to the nightly tier\n")
