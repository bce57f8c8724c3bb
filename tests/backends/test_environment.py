"""The suites and ``qtest doctor`` where torch or torchao is absent, or an import name is taken."""

import re
import shutil

import pytest

from tests.docs import ROOT

SUITE = """
    import pytest

    @pytest.mark.torchao
    def test_ao():
        pass

    def test_threads():
        import torch

        assert torch.get_num_threads() == 1
"""


def without(project, package, module, *args, **environment):
    """Runs ``python -m module`` as if the package were not installed."""
    script = (
        f"import runpy, sys; sys.modules[{package!r}] = None; runpy.run_module({module!r}, None, '__main__')"
    )
    return project.python("-c", script, *args, **environment)


@pytest.fixture
def suite(project):
    shutil.copy(ROOT / "suites/conftest.py", project.folder)
    return project.write("test_suite.py", SUITE)


def test_without_torch_the_suites_fail_and_say_what_to_install(suite):
    result = without(suite, "torch", "pytest")
    assert result.code == pytest.ExitCode.INTERRUPTED
    assert "pip install 'qtest[torch]'" in result.output


def test_without_torchao_its_tests_are_counted_skips_and_the_rest_has_one_thread(suite):
    result = without(suite, "torchao", "pytest", "-rs", "--strict-markers", OMP_NUM_THREADS="4")
    assert "1 passed, 1 skipped" in result.output
    assert "torchao is not installed" in result.output


def report(result):
    return dict(re.findall(r"^  (\S.*?)  +(.*)$", result.output, re.M))


def test_doctor_shows_engines_and_removed_flows(project):
    import torch

    result = without(project, "torchao", "qtest", "doctor")
    lines = report(result)
    assert result.code == 0
    assert lines["torch"] == torch.__version__
    assert lines[torch.backends.quantized.engine] == "available"
    assert "is gone" in lines["define-by-run quantization"]
    assert lines["parametrize"] == lines["qtest"] == "ours"


def test_doctor_works_without_torch_and_finds_taken_import_names(project):
    project.write("parametrize-0.1.dist-info/METADATA", "Name: parametrize\nVersion: 0.1\n")
    project.write("parametrize-0.1.dist-info/RECORD", "parametrize/__init__.py,,\n")
    project.write("parametrize-0.1.dist-info/top_level.txt", "parametrize\n")
    result = without(project, "torch", "qtest", "doctor")
    lines = report(result)
    assert result.code == 1
    assert "pip install 'qtest[torch]'" in lines["x86"]
    assert lines["parametrize"].startswith("also installed by parametrize")
