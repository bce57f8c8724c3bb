"""Test generation at 100,000 cases, beside ``pytest.mark.parametrize`` and torch's decorators."""

import sys
import tempfile
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.figure import Cost, Figure, cost

MARK, TORCH = "pytest.mark.parametrize", "torch's parametrize"
IMPORTS = {
    "qtest": "from parametrize import instantiate_parametrized_tests, parametrize",
    MARK: "import pytest; parametrize = pytest.mark.parametrize",
    TORCH: "from torch.testing._internal.common_utils import instantiate_parametrized_tests, parametrize",
}
CLASS_LINES = {"function": "", "plain class": "class TestIt:", "TestCase": "class TestIt(unittest.TestCase):"}


class Shape(NamedTuple):
    """A way to reach 100,000 cases, and what one of them is called by us and by pytest."""

    title: str
    sizes: dict[str, int]
    suffix: str
    pytest_id: str


LIST = Shape("one list", {"x": 100_000}, "_x_77777", "[77777]")
PRODUCT = Shape("a stacked product", {"x": 100, "y": 100, "z": 10}, "_x_7_y_7_z_7", "[7-7-7]")


def source(tool: str, kind: str, shape: Shape) -> str:
    arguments = ["self"] * (kind != "function") + list(shape.sizes)
    test = "".join(f"@parametrize({name!r}, range({size}))\n" for name, size in shape.sizes.items())
    test += f"def test_f({', '.join(arguments)}):\n    pass\n"
    if kind != "function":
        instantiate = "" if tool == MARK else "@instantiate_parametrized_tests\n"
        test = f"{instantiate}{CLASS_LINES[kind]}\n{textwrap.indent(test, '    ')}"
    return f"import unittest\n{IMPORTS[tool]}\n{test}"


def pytest_cost(tool: str, kind: str, shape: Shape, *options: str, one: bool = False) -> Cost:
    """One whole pytest process, on every case or on one that is named by its node id."""
    node = "test_it.py"
    if one:
        node += "::TestIt" * (kind != "function") + "::test_f"
        node += shape.pytest_id if tool == MARK else shape.suffix
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pytest.ini").write_text("[pytest]\nasyncio_default_fixture_loop_scope = function\n")
        Path(folder, "test_it.py").write_text(source(tool, kind, shape))
        command = [sys.executable, "-m", "pytest", "-qq", node, *options]
        return cost(command, cwd=Path(folder), repeat=3 if one and tool == "qtest" else 1)


def figure(name: str, ours: Cost, peer: str, theirs: Cost) -> Figure:
    ours_text, peer_text = (f"{run.cpu:.2f} CPU s, {run.megabytes:.0f} MB" for run in (ours, theirs))
    return Figure(name, ours_text, peer, peer_text)


def one_by_node_id() -> Iterator[Figure]:
    for shape in (LIST, PRODUCT):
        # pytest's decorator does not work in a TestCase, so that is set beside its plain class.
        in_function, in_class = (
            pytest_cost(MARK, kind, shape, one=True) for kind in ("function", "plain class")
        )
        for kind in CLASS_LINES:
            ours = pytest_cost("qtest", kind, shape, one=True)
            name = f"Run one of 100,000 by node id: {kind}, {shape.title}"
            yield figure(name, ours, MARK, in_function if kind == "function" else in_class)
    yield figure(name, ours, TORCH, pytest_cost(TORCH, "TestCase", PRODUCT, one=True))


def collection() -> Iterator[Figure]:
    for kind, peer in (("plain class", MARK), ("TestCase", TORCH)):
        ours, theirs = (pytest_cost(tool, kind, PRODUCT, "--collect-only") for tool in ("qtest", peer))
        yield figure(f"Collect 100,000: {kind}", ours, peer, theirs)


def measure() -> Iterable[Figure]:
    imports = {tool: cost([sys.executable, "-c", statement]) for tool, statement in IMPORTS.items()}
    for peer in (MARK, TORCH):
        yield figure("Import parametrize", imports["qtest"], peer, imports[peer])
    yield from one_by_node_id()
    yield from collection()
