"""Models as source text, and a search through generated ones that shrinks a failure and prints it."""

import hashlib
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import hypothesis
import torch
from hypothesis import strategies

from qtest.generation import running
from qtest.graph.cases import ANY_KERNELS, ModelCase
from qtest.graph.crossing import Trial

__tracebackhide__ = True

IMPORTS = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


@dataclass(frozen=True)
class Program:
    """A model with the input `x0`. Its `parts` assign to `self`, and its last statement to the result."""

    shape: tuple[int, ...]
    parts: tuple[str, ...]
    statements: tuple[str, ...]

    def source(self, seed: int) -> str:
        """The class `Model`, whose values and batches follow from the seed."""
        result = self.statements[-1].partition(" = ")[0]
        init = ["super().__init__()", f"torch.manual_seed({seed})", *self.parts]
        forward = [*self.statements, f"return {result}"]
        return (
            f"class Model(nn.Module):\n    def __init__(self):\n{_body(init)}\n"
            f"    def forward(self, x0):\n{_body(forward)}"
        )

    def case(self, seed: int) -> ModelCase:
        source, names = self.source(seed), {"__name__": __name__}
        exec(IMPORTS + source, names)
        build: Any = names["Model"]
        name = hashlib.blake2b(f"{self.shape}{source}".encode(), digest_size=8).hexdigest()
        return ModelCase(f"generated_{name}", build, self.shape, ANY_KERNELS, sqnr=None)

    def script(self, flow: str, seed: int) -> str:
        """A script that fails as this model does in the flow, on the current engine."""
        backend = running.state().backend
        lacks_context = backend is not None and backend.context is not nullcontext
        return "\n".join(
            [
                *([f"# This lacks the context of the backend {backend}."] if lacks_context else []),
                IMPORTS,
                "from qtest.graph.cases import ANY_KERNELS, ModelCase",
                "from qtest.graph.programs import check_around_defects\n\n",
                self.source(seed),
                f'\ntorch.backends.quantized.engine = "{torch.backends.quantized.engine}"',
                f'case = ModelCase("generated", Model, {self.shape}, ANY_KERNELS, sqnr=None)',
                f'check_around_defects("{flow}", case)\n',
            ]
        )


def _body(statements: list[str]) -> str:
    return "".join(f"        {statement}\n" for statement in statements)


def check_around_defects(flow: str, case: ModelCase, *, share: bool = False) -> bool:
    """Make every assertion on the model with the workarounds of the known defects that it would meet.

    Returns False, having checked nothing, if one of them has no workaround in a model.
    """
    trial = Trial.of(flow, case, share=share).worked_around()
    if trial.triggered:
        return False
    trial.verify()
    return True


def search(flow: str, programs: strategies.SearchStrategy[Program], *, count: int, seed: int) -> None:
    """Send `count` generated models through the flow. A failure is that of the smallest, with its script."""
    checked = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        print_blob=False,
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(programs)
    def check(program: Program) -> None:
        try:
            checked.append(check_around_defects(flow, program.case(seed), share=True))
        except Exception as error:
            error.add_note(f"The smallest model found, as a script:\n\n{program.script(flow, seed)}")
            raise

    check()
    if not any(checked):
        raise AssertionError(f"known defects left none of {len(checked)} generated models to check")
