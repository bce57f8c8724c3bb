"""The built wheel, and what importing our packages may bring along."""

import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import qtest
from tests.docs import ROOT
from tests.runner.project import environment

SHIPPED = ("parametrize", "qtest", "suites", "triage")


def imports_of(*packages):
    for path in (path for package in packages for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_parametrize_needs_only_the_standard_library():
    foreign = {name for name in imports_of("parametrize") if not name.startswith("qtest.parametrization.")}
    assert {name.partition(".")[0] for name in foreign} <= sys.stdlib_module_names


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
    expected = {
        Path(folder, name).relative_to(ROOT).as_posix()
        for folder, _, names in os.walk(ROOT / "qtest", followlinks=True)
        for name in names
        if "__pycache__" not in folder
    }
    assert {"qtest/py.typed", "qtest/suites/conftest.py", "qtest/triage/logs/rules/ci.toml"} <= expected
    with zipfile.ZipFile(wheel) as zipped:
        shipped = {name for name in zipped.namelist() if ".dist-info/" not in name}
    assert shipped == expected | {"parametrize/__init__.py", "parametrize/py.typed", "pytest_qtest.py"}


@pytest.mark.parametrize("own", ["triage.py", "triage/x.py", "suites/x.py", "parametrize.py"])
def test_the_wheel_leaves_a_projects_own_names_alone(wheel, tmp_path, own):
    """Without ``site``, the editable install of the checkout is out of sight."""
    with zipfile.ZipFile(wheel) as zipped:
        zipped.extractall(tmp_path / "site")
    project = tmp_path / "project"
    (project / own).parent.mkdir(parents=True)
    (project / own).write_text("OWN = True")
    (project / "test_it.py").write_text(
        f"from {own.removesuffix('.py').replace('/', '.')} import OWN\n"
        "from qtest import parametrize\n"
        "@parametrize('x', [1, 2])\n"
        "def test_it(x): assert OWN\n"
    )
    libraries = [entry for entry in sys.path if entry.endswith("-packages")]
    search_path = os.pathsep.join([str(tmp_path / "site"), *libraries])
    done = subprocess.run(
        [sys.executable, "-S", "-m", "pytest", "-pqtest"],
        cwd=project,
        env=environment(PYTHONPATH=search_path),
        capture_output=True,
        text=True,
    )
    assert "2 passed" in done.stdout, done.stdout + done.stderr


def test_dir_lists_the_public_names():
    assert {"TestCase", "check", "ops", "parametrize", "subtest"} <= set(dir(qtest))
