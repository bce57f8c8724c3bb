"""Each record as a script that needs nothing of qtest."""

import ast
import builtins
import runpy
import subprocess
import sys
import textwrap
from importlib import import_module
from itertools import chain

import pytest
from click.testing import CliRunner

from qtest.cli import main
from qtest.defects import Crashed, Failure, Wrong, catalog
from qtest.defects.inlining import standalone
from qtest.defects.isolation import Worker
from qtest.defects.script import script
from qtest.defects.survey import share_slow_imports, survey


def foreign_names(defect):
    """What the inlined replay imports beyond torch, or uses without defining it anywhere."""
    nodes = list(ast.walk(ast.parse("\n".join(chain(*standalone(defect.replay))))))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {module.partition(".")[0] for module in modules}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {name.id for name in names if not isinstance(name.ctx, ast.Load)}
    bound |= {getattr(node, field, None) for node in nodes for field in ("name", "asname", "arg")}
    unbound = {name.id for name in names} - bound - packages - set(dir(builtins))
    return unbound | packages - {"torch", "torchao", *sys.stdlib_module_names}


def test_every_replay_needs_only_torch_and_torchao():
    assert {defect.id: names for defect in catalog() if (names := foreign_names(defect))} == {}


def failure_of_script(path):
    try:
        runpy.run_path(str(path), run_name="__main__")
    except Exception as error:
        return Failure.of(error)
    return None


@pytest.fixture(scope="module")
def slow_imports():
    share_slow_imports()


@pytest.mark.nightly
@pytest.mark.usefixtures("slow_imports")
@pytest.mark.parametrize("defect", catalog(), ids=lambda defect: defect.id)
def test_a_script_fails_exactly_where_its_defect_reproduces(defect, tmp_path):
    found = survey(defect)
    if found.status == "unavailable":
        pytest.skip("its engines or packages are missing")
    path = tmp_path / "report.py"
    path.write_text(script(found), "utf-8")
    with Worker(failure_of_script) as child:
        (answer,) = child.map([path])
    failure = Failure.of(answer) if isinstance(answer, Crashed) else answer
    assert bool(failure) == bool(found.affected), failure
    if failure and failure.kind is not Wrong:  # To qtest, the script's own assertions are all of this kind.
        assert any(symptom.covers(failure) for symptom in defect.symptoms), failure


def test_the_command_prints_a_script_that_fails_with_both_values(tmp_path):
    text = CliRunner().invoke(main, ["defects", "embedding_bag_ignores_mode", "--script"]).stdout
    (tmp_path / "report.py").write_text("import sys; sys.modules['qtest'] = None\n" + text, "utf-8")
    result = subprocess.run([sys.executable, "report.py"], cwd=tmp_path, capture_output=True, text=True)
    is_present = ": reproduces." in text
    assert result.stdout.startswith("torch 2.")
    assert result.returncode == is_present
    assert ("got [4.0], expected [2]" in result.stderr) == ("got [4.0], expected [2]" in text) == is_present


def test_names_that_clash_or_come_through_modules_keep_their_meaning(tmp_path, monkeypatch):
    sources = {
        "__init__": "",
        "first": "from math import floor as cut\nSIZE, SPARE = 2.5, 0\ndef value(): return cut(SIZE)",
        "second": "from math import ceil as cut\nSIZE: float = 6.5\ndef value(): return cut(SIZE)",
        "third": "import os.path\nclass Box:\n    def value(self, SIZE=1): return os.path.join('b') * SIZE",
        "user": """
            from clashing import first
            from .second import value
            def replay():
                from clashing.third import Box
                return first.value(), value(), Box().value()
        """,
    }
    (tmp_path / "clashing").mkdir()
    for name, source in sources.items():
        (tmp_path / "clashing" / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)
    text = "\n".join(chain(*standalone(import_module("clashing.user").replay)))
    names = {}
    exec(text, names)
    assert "clashing" not in text
    assert names["replay"]() == (2, 7, "b")
