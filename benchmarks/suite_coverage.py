"""How much of torch's quantization Python the suites run, and what they cost. Takes about ten minutes."""

import io
import sys
import tempfile
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import coverage

from benchmarks.figure import Figure, cost

ROOT = Path(__file__).parent.parent
WITHOUT_TORCHAO = ("suites", "-m", "not torchao")
PEER = "PyTorch 2.6's quantization tests on torch 2.13 (stated)"


def packages() -> list[Path]:
    """The folders of the three packages. Given by path, coverage.py counts files that nothing imports too."""
    spec = find_spec("torch")
    assert spec and spec.origin, "the benchmark needs torch"
    return [Path(spec.origin).parent / "ao" / name for name in ("quantization", "nn", "ns")]


def run_covered(data_file: Path, *arguments: str) -> None:
    """Runs pytest under coverage.py, which has to start before torch is imported."""
    source = ",".join(map(str, packages()))
    command = [sys.executable, "-m", "coverage", "run", f"--data-file={data_file}", f"--source={source}"]
    cost([*command, "-m", "pytest", *arguments], cwd=ROOT, repeat=1)


def cpu_seconds(*arguments: str) -> str:
    return f"{cost([sys.executable, '-m', 'pytest', *arguments], cwd=ROOT, repeat=1).cpu:.0f} CPU s"


def measure() -> Iterable[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        data_file = Path(folder, "coverage")
        run_covered(data_file, *WITHOUT_TORCHAO)
        measured = coverage.Coverage(data_file)
        measured.load()

        def share(*folders: Path) -> str:
            return f"{measured.report(include=[f'{path}/*' for path in folders], file=io.StringIO()):.1f}%"

        yield Figure("Statements of torch.ao.{quantization,nn,ns} covered", share(*packages()), PEER, "85.1%")
        for path in packages():
            yield Figure(f"Statements of torch.ao.{path.name} covered", share(path), "", "")
    yield Figure("All suites outside the torchao marker", cpu_seconds(*WITHOUT_TORCHAO), PEER, "595 CPU s")
    yield Figure("Op-level suites", cpu_seconds("suites/ops"), "", "")
    yield Figure("Suites with the torchao marker", cpu_seconds("suites", "-m", "torchao"), "", "")
