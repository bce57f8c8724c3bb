"""All that must hold of a model's stages in a flow. A known defect revises it to what torch really does."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace

from torch import nn

from qtest.graph import assertions, qconfigs
from qtest.graph.calls import Execute
from qtest.graph.cases import ANY_KERNELS, FLOAT_TAIL
from qtest.graph.flows import STATIC
from qtest.graph.interception import intercepting
from qtest.graph.kernels import operators_run
from qtest.graph.rounding import in_lockstep
from qtest.graph.stages import Stages, run

__tracebackhide__ = True

_DYNAMIC_AGREEMENT_DB = 27
"""A dynamic kernel and its reference may choose different grids for the same activations."""


@dataclass(frozen=True)
class Expectation:
    """The first five fields come from the case and its flow, and the others from known defects.

    Attributes:
        kernels: As in `ModelCase`, and so are `steps` and `sqnr`. None leaves the kernels unchecked.
        reference_computes: The float model that the reference is a rounding of, if not the original.
        lowered_resembles: The float model that the lowered one is near, if not the original.
        lowered_follows: The model that the lowered one agrees with, if not the reference.
        mends: Each checks a faulty kernel against its prediction, and goes on with the right result.
        full_range_at: The calls of weighted layers, by their places, that get more than 7 bits.
    """

    flow: str
    stages: Stages
    kernels: str | None
    steps: float
    sqnr: float | None
    reference_computes: nn.Module | None = None
    lowered_resembles: nn.Module | None = None
    lowered_follows: nn.Module | None = None
    mends: tuple[Execute, ...] = ()
    full_range_at: frozenset[int] = frozenset()

    def verify(self) -> None:
        """Make every assertion. Those on values come last, since a defect may leave values unpredictable."""
        stages = self.stages
        assertions.assert_preserves_float(stages.original, stages.prepared, stages.inputs)
        run(stages.lowered, stages.inputs)  # TorchScript loses the message of an intercepted error.
        with ExitStack() as mended:
            for mend in self.mends:
                mended.enter_context(intercepting(mend))
            if self.kernels is not None:
                self._verify_kernels(self.kernels)
            self._verify_accuracy()
            if stages.lowered is not stages.reference:
                self._verify_lowering()

    def _verify_kernels(self, kernels: str) -> None:
        if kernels == ANY_KERNELS:
            assertions.assert_no_float_layers(self.stages, convolutions=self.flow in STATIC)
        elif self.flow in STATIC:
            last = "" if kernels.endswith(FLOAT_TAIL) else "dequantize"
            assertions.assert_kernels(self.stages, f"quantize {kernels} {last}")
        else:
            assertions.assert_kernels(self.stages, _dynamic_kernels(self.flow, kernels))
        if qconfigs.reduces_range() and (kernels == ANY_KERNELS or re.search("conv|linear", kernels)):
            assertions.assert_reduced_range(self.stages, self.full_range_at)

    def _verify_accuracy(self) -> None:
        stages = self.stages
        if self.reference_computes is not None:  # Its grids were chosen for another model.
            assertions.assert_only_rounds(
                self.reference_computes, stages.reference, stages.inputs, may_clip=True
            )
        elif self.sqnr is not None:
            if self.lowered_resembles is not None:
                stages = replace(stages, original=self.lowered_resembles)
            if self.lowered_follows is not None:
                stages = replace(stages, lowered=stages.reference)
            assertions.assert_close_to_float(stages, self.sqnr)
        elif not self.flow.startswith("eager"):  # Eager references are made here, from the prepared model.
            # While training, observers see values that earlier layers have rounded.
            may_clip = self.flow == "fx_qat"
            assertions.assert_only_rounds(stages.original, stages.reference, stages.inputs, may_clip=may_clip)

    def _verify_lowering(self) -> None:
        stages = self.stages
        reference = stages.reference if self.lowered_follows is None else self.lowered_follows
        if self.flow not in STATIC:
            if self.sqnr is None:
                reference = in_lockstep(reference, stages.lowered, stages.inputs, self.steps)
            assertions.assert_agree(
                reference, stages.lowered, stages.inputs, _DYNAMIC_AGREEMENT_DB, assertions.FAR_FROM_REFERENCE
            )
        elif not self._lacks_reference():
            assertions.assert_follows_reference(replace(stages, reference=reference), self.steps)

    def _lacks_reference(self) -> bool:
        """TorchScript warns that it makes no valid reference for arithmetic with a scalar."""
        return self.flow.startswith("script") and any(
            "_scalar" in name for name in operators_run(self.stages.lowered, self.stages.inputs)
        )


def _dynamic_kernels(flow: str, kernels: str) -> str:
    """Only layers with weights are quantized, and only FX fuses a ReLU into them."""
    if not flow.startswith("fx"):
        kernels = kernels.replace("linear_relu", "linear")
    weighted = [name for name in kernels.split() if name.startswith(("linear", "quantized_", "embedding"))]
    return " ".join(f"{name}_dynamic" if name.startswith("linear") else name for name in weighted)
