"""Only the selected cases are built, and selecting never changes what a name means."""

import json

import pytest

from tests.parametrize.project import passed

# decorateIf asks its predicate once for each case that is built.
COUNTED = """
    counted = decorateIf(None, lambda given: print("built", given, file=open("built.txt", "a")))

    @counted
    @parametrize("x", range(30))
    def test_function(x):
        pass

    class Templates:
        @counted
        @parametrize("x", range(6))
        @parametrize("y", range(5))
        def test_f(self, x, y):
            pass

    @instantiate_parametrized_tests
    class TestPlain(Templates):
        pass

    @instantiate_parametrized_tests
    class TestUnit(Templates, unittest.TestCase):
        pass

    class TestInherits(TestUnit):
        pass

    @instantiate_parametrized_tests
    class TestOverrides(TestUnit):
        @parametrize("x", [7])
        def test_f(self, x):
            pass
"""

FILTER = """
    import json
    from qtest.plugin.selection import add_filter

    asked = []

    def pytest_configure(config):
        add_filter(config, lambda nodeid: asked.append(nodeid) or nodeid.endswith("x_3_y_4"))

    def pytest_collection_finish():
        with open("asked.json", "w") as file:
            json.dump(asked, file)
"""


def built(project):
    return len((project.folder / "built.txt").read_text().splitlines())


def test_a_node_id_builds_one_case(project):
    names = ["test_function_x_7", "TestPlain.test_f_x_1_y_2", "TestUnit.test_f_x_3_y_4"]
    names.append("TestInherits.test_f_x_5_y_0")
    result = project.tests(COUNTED).pytest(*(f"test_it.py::{name.replace('.', '::')}" for name in names))
    assert result.outcomes == passed(*names)
    assert built(project) == 4


@pytest.mark.parametrize(
    ("wider", "count"), [(".", 121), ("test_it.py", 121), ("test_it.py::TestUnit", 30)], ids=str
)
def test_a_wider_argument_beside_a_node_id_loses_nothing(project, wider, count):
    result = project.tests(COUNTED).pytest("test_it.py::TestUnit::test_f_x_3_y_4", wider)
    assert list(result.outcomes.values()) == ["passed"] * count


def test_an_unknown_node_id_is_an_error(project):
    result = project.tests(COUNTED).pytest("test_it.py::TestUnit::test_f_x_9_y_9")
    assert result.code == pytest.ExitCode.USAGE_ERROR


def test_a_filter_hears_of_each_case_once_and_only_kept_ones_are_built(project):
    everything = project.tests(COUNTED).pytest("--collect-only", "-q").output.splitlines()
    (project.folder / "built.txt").unlink()
    result = project.write("conftest.py", FILTER).pytest()
    assert result.outcomes == passed(*(f"Test{cls}.test_f_x_3_y_4" for cls in ("Plain", "Unit", "Inherits")))
    assert built(project) == 2
    asked = json.loads((project.folder / "asked.json").read_text())
    assert sorted(asked) == sorted(line for line in everything if line.startswith("test_it.py::"))


def test_unselected_cases_are_back_in_the_class_when_tests_run(project):
    project.tests("""
        @instantiate_parametrized_tests
        class TestIt:
            @parametrize("x", [1, 2])
            def test_f(self, x):
                assert [name for name in dir(self) if "test_f" in name] == ["test_f_x_1", "test_f_x_2"]
    """)
    assert project.pytest("test_it.py::TestIt::test_f_x_1").outcomes == passed("TestIt.test_f_x_1")


def test_keywords_and_last_failed(project):
    project.tests("@parametrize('x', ['sign', 'abs'])\ndef test_f(x):\n    assert x == 'sign'\n")
    assert project.pytest("-k", "not sign").outcomes == {"test_f_x_abs": "failed"}
    assert project.pytest("--last-failed").outcomes == {"test_f_x_abs": "failed"}
