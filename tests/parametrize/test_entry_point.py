"""The entry point is loaded into everybody's runs, and must leave them alone."""

import sys

import pytest

from tests.parametrize.project import passed

UNTOUCHED = """
    import sys
    import pytest

    @pytest.mark.nightly
    def test_it(request):
        assert not [name for name in sys.modules if name.split(".")[0] in ("qtest", "triage", "torch")]
        assert not [line for line in request.config.getini("markers") if line.startswith("x86")]
        assert request.fixturenames.count("_qtest_backend") == 0
"""


def test_an_unrelated_project_is_untouched(project):
    project.write("test_it.py", UNTOUCHED + "        assert 'parametrize' not in sys.modules\n")
    assert project.pytest().outcomes == passed("test_it")


def test_another_package_named_parametrize_is_not_taken_for_ours(project):
    project.write("parametrize/__init__.py", "from .parametrize import parametrize")
    project.write("parametrize/parametrize.py", "parametrize = None")
    project.write("test_it.py", "\n    import parametrize" + UNTOUCHED)
    assert project.pytest().outcomes == passed("test_it")


def test_parametrize_alone_leaves_a_projects_nightly_marker_alone(project):
    project.tests("@pytest.mark.nightly\n@parametrize('x', [1])\ndef test_f(x): pass")
    assert project.pytest().outcomes == passed("test_f_x_1")


def test_a_template_is_expanded_when_it_is_the_first_name_that_pytest_sees(project):
    project.write("test_it.py", "from parametrize import parametrize as p\n@p('x', [1])\ndef test_f(x): pass")
    result = project.pytest("--assert=plain", "-o", "collect_imported_tests=false")
    assert result.outcomes == passed("test_f_x_1")


@pytest.mark.parametrize(
    ("statement", "allowed"),
    [
        ("import parametrize", {"parametrize", "qtest"}),
        ("import qtest", {"qtest"}),
        ("from qtest import *", {"qtest"}),
    ],
)
def test_imports_need_only_the_standard_library(project, statement, allowed):
    script = f"import sys; before = set(sys.modules)\n{statement}\nprint(*sys.modules.keys() - before)"
    result = project.python("-c", script)
    loaded = {name.split(".")[0] for name in result.output.split()}
    assert loaded - sys.stdlib_module_names == allowed
