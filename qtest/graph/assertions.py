"""One assertion for each property of a flow's stages."""

from collections.abc import Collection
from typing import NoReturn

import torch
from torch import fx, nn

from qtest.graph.diagnosis import describe, first_divergence, sqnr
from qtest.graph.kernels import kernel_calls, operators_run
from qtest.graph.rounding import CARRIED_ERROR, SLACK, Unrounded, in_lockstep
from qtest.graph.stages import Inputs, Stages, run, tensors
from qtest.graph.structure import outline

__tracebackhide__ = True

FLOAT_NOISE_DB = 90
"""Reordered float32 arithmetic stays above this, and anything rounded to 16 bits or fewer below it."""

NOTHING_QUANTIZED = "nothing is quantized"
FAR_FROM_FLOAT = "far from the float model"
FAR_FROM_REFERENCE = "far from the reference model"

_LAYER_FLOOR_DB = 25
_SEVEN_BITS = 127


def assert_kernels(stages: Stages, expected: str) -> None:
    """The lowered model runs exactly these quantized kernels, given in order and apart by spaces."""
    actual = " ".join(call.name for call in kernel_calls(stages.lowered, stages.inputs))
    if actual.split() != expected.split():
        _fail(f"wrong kernels: ran [{actual}], expected [{expected}]", stages.lowered)


def assert_no_float_layers(stages: Stages, *, convolutions: bool = True) -> None:
    """The lowered model runs no linear layer in float, and unless told otherwise, no convolution."""
    names = {"aten::addmm", "aten::mm", "aten::convolution"} if convolutions else {"aten::addmm", "aten::mm"}
    if in_float := names & operators_run(stages.lowered, stages.inputs):
        _fail(f"wrong kernels: ran {', '.join(sorted(in_float))} in float", stages.lowered)


def assert_outline(graph_module: fx.GraphModule, expected: str) -> None:
    """The graph makes exactly these calls, in the words of `structure.outline`."""
    if (actual := outline(graph_module)) != expected:
        _fail(f"wrong graph: got [{actual}], expected [{expected}]", graph_module)


def assert_preserves_float(original: nn.Module, transformed: nn.Module, inputs: Inputs) -> None:
    """A pass that rounds nothing (fusion, folding, prepare, equalization) left the result alone."""
    assert_agree(original, transformed, inputs, FLOAT_NOISE_DB, "the float result changed")


def assert_close_to_float(stages: Stages, floor: float) -> None:
    """The lowered model is quantized, and has an SQNR of at least `floor` dB against the float model."""
    ratio = assert_agree(stages.original, stages.lowered, stages.inputs, floor, FAR_FROM_FLOAT)
    if ratio >= FLOAT_NOISE_DB and not is_quantized(stages.lowered, stages.inputs):
        _fail(f"{NOTHING_QUANTIZED}: the lowered model computes in float", stages.lowered)


def is_quantized(model: nn.Module, inputs: Inputs) -> bool:
    """Whether the model quantizes anything or runs a quantized kernel."""
    return any("quantize" in name or name.startswith("onednn::q") for name in operators_run(model, inputs))


def assert_agree(
    expected: nn.Module, actual: nn.Module, inputs: Inputs, floor: float, problem: str = "the models disagree"
) -> float:
    """Every output of `actual` has an SQNR of at least `floor` dB against `expected`'s. Returns the least."""
    worst = min(sqnr(want, got) for want, got in _paired_outputs(expected, actual, inputs, problem))
    if worst < floor:
        layer = first_divergence(expected, actual, inputs, floor)
        _fail(f"{problem}: SQNR {worst:.1f} dB, expected at least {floor:g}", actual, layer)
    return worst


def assert_only_rounds(original: nn.Module, reference: nn.Module, inputs: Inputs, *, may_clip: bool) -> None:
    """An FX or TorchScript reference equals the float model once its rounding is taken out.

    Unless it `may_clip`, each grid covers its values too. A rounded zero point moves it by half a step.
    """
    unrounded = Unrounded(reference)
    assert_agree(original, unrounded, inputs, FLOAT_NOISE_DB, f"{FAR_FROM_FLOAT} without rounding")
    if not may_clip and not unrounded.clipped <= 1:
        _fail(f"{FAR_FROM_FLOAT}: a grid clips its values by {unrounded.clipped:.1f} steps", reference)


def assert_matches_reference(stages: Stages, steps: float, step: float | None = None) -> None:
    """No output of the lowered model is further than `steps` from the reference model's.

    `step` defaults to the scale of the last tensor that the lowered model dequantizes.
    """
    _assert_within(stages, stages.reference, steps, step)


def assert_follows_reference(stages: Stages, steps: float = 1) -> None:
    """As `assert_matches_reference`, with the two in lockstep, so that `steps` holds at any depth."""
    _assert_within(stages, in_lockstep(stages.reference, stages.lowered, stages.inputs, steps), steps, None)


def _assert_within(stages: Stages, reference: nn.Module, steps: float, step: float | None) -> None:
    pairs = _paired_outputs(reference, stages.lowered, stages.inputs, FAR_FROM_REFERENCE)
    worst = torch.stack([(want - got).abs().max() for want, got in pairs]).max().item()
    distance = worst / (step or _output_step(stages))
    if not distance <= steps + SLACK:  # NaN must fail.
        layer = first_divergence(stages.reference, stages.lowered, stages.inputs, _LAYER_FLOOR_DB)
        _fail(
            f"{FAR_FROM_REFERENCE}: {distance:.1f} steps, expected at most {steps:g}", stages.lowered, layer
        )


def assert_reduced_range(stages: Stages, except_at: Collection[int] = ()) -> None:
    """Convolutions and linear layers get 7-bit activations, as `reduce_range` promises them.

    With more they saturate, but only on a CPU without VNNI. Their input shows the fault on any CPU.
    `except_at` holds the places of any calls to leave out, counting those of such layers from 0.
    """
    calls = kernel_calls(stages.lowered, stages.inputs)
    weighted = [
        call for call in calls if call.name.startswith(("conv", "linear")) and "pack" not in call.name
    ]
    if not weighted:
        _fail(f"{NOTHING_QUANTIZED}: no layer with weights runs a quantized kernel", stages.lowered)
    for call in (call for place, call in enumerate(weighted) if place not in except_at):
        # The dispatcher leaves out reduce_range, the third argument, when it has its default of False.
        if call.name in ("linear_dynamic", "linear_relu_dynamic") and True not in call.arguments[2:]:
            _fail(f"reduce_range is broken: {call.name} was not asked for it", stages.lowered)
        if call.operand.is_quantized:
            highest = int(call.operand.int_repr().max())
            if highest > _SEVEN_BITS + CARRIED_ERROR:
                _fail(f"reduce_range is broken: {call.name} got activations up to {highest}", stages.lowered)


def _output_step(stages: Stages) -> float:
    for call in reversed(kernel_calls(stages.lowered, stages.inputs)):
        if call.name == "dequantize":
            return float(call.operand.q_scale())
    _fail("the lowered model dequantizes nothing, so its output has no step", stages.lowered)


def _paired_outputs(
    expected: nn.Module, actual: nn.Module, inputs: Inputs, problem: str
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    wanted, got = tensors(run(expected, inputs)), tensors(run(actual, inputs))
    wanted_kinds, got_kinds = ([(tuple(t.shape), t.dtype) for t in side] for side in (wanted, got))
    if wanted_kinds != got_kinds:
        _fail(f"{problem}: outputs are {got_kinds}, expected {wanted_kinds}", actual)
    return list(zip(wanted, got, strict=True))


def _fail(problem: str, model: nn.Module, layer: str | None = None) -> NoReturn:
    where = f"first diverging layer: {layer}\n" if layer else ""
    raise AssertionError(f"{problem}\n{where}{describe(model)}")
