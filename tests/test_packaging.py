"""The built wheel, and what importing our packages may bring along."""

import ast
import subprocess
import sys
import zipfile

import pytest

from tests.docs import ROOT

SHIPPED = ("parametrize", "qtest", "suites", "triage")


def imports_of(*packages):
    for path in (path for package in packages for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_parametrize_needs_only_the_standard_library():
    assert {name.partition(".")[0] for name in imports_of("parametrize")} - sys.stdlib_module_names == {
        "parametrize"
    }


def test_nothing_imports_torchs_own_test_helpers():
    assert not [name for name in imports_of(*SHIPPED) if name.startswith("torch.testing._internal")]


def test_the_command_starts_without_torch_or_pytest():
    script = "import sys, qtest.cli, qtest.cli.run; print(*sys.modules)"
    assert not {"torch", "pytest"} & set(
        subprocess.check_output([sys.executable, "-c", script], text=True).split()
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True
    )
    return next(folder.glob("*.whl"))


def test_the_wheel_carries_the_suites_the_data_and_the_types(wheel):
    files = (path for package in SHIPPED for path in (ROOT / package).rglob("*") if path.is_file())
    expected = {path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as zipped:
        assert {name for name in zipped.namelist() if ".dist-info/" not in name} == expected | {
            "pytest_qtest.py"
        }
    assert {f"{package}/py.typed" for package in ("parametrize", "qtest", "triage")} <= expected
