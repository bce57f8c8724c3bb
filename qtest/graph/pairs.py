"""A layer beside its partner in another model, and whether rounding accounts for their difference."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from qtest.graph.calls import is_torchao
from qtest.graph.grids import (
    Grid,
    dynamic_grid,
    grid_of,
    is_conversion,
    torchao_grid,
    unpacked,
)
from qtest.graph.kinds import PRODUCTS, is_move
from qtest.graph.tape import Step, Tape

_OUTPUT_STEPS = 1.5
"""Half a step for the result, half for an operand such as an added number, and half to spare."""
_FLOAT_ERROR = 2e-3
"""As a share of the largest result. It covers reordered sums, and weights that were kept as float16."""
_KNOWN_ROUNDING = ("quantized", "aten")


def sqnr(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """Signal over noise in dB: infinite for equal tensors, and minus infinity if either holds a NaN."""
    signal = expected.double().square().sum().item()
    noise = (expected.double() - actual.double()).square().sum().item()
    return decibels(signal, noise)


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return math.inf
    return 10 * math.log10(signal / noise) if signal > 0 and math.isfinite(noise) else -math.inf


def energies(expected: Sequence[torch.Tensor], actual: Sequence[torch.Tensor]) -> tuple[float, float]:
    """The signal and the noise of the outputs that two models have in common.

    Integer outputs count only where there are no others, and an infinity only where the two differ.
    """
    pairs = [(want, got) for want, got in zip(expected, actual, strict=False) if want.shape == got.shape]
    pairs = [pair for pair in pairs if pair[0].is_floating_point()] or pairs
    signal = sum(_finite(want).double().square().sum().item() for want, _ in pairs)
    return signal, sum(difference(want, got).double().square().sum().item() for want, got in pairs)


def difference(expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    expected, actual = expected.float(), actual.float()
    plain = actual - expected
    if plain.sum().isfinite():
        return plain
    same = (expected == actual) | (expected.isnan() & actual.isnan())
    return plain.nan_to_num(math.inf, math.inf, -math.inf).masked_fill(same, 0.0)


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float().nan_to_num(0.0, 0.0, 0.0)


def largest(tensor: torch.Tensor) -> float:
    return float(tensor.abs().max()) if tensor.numel() else 0.0


@dataclass(frozen=True, eq=False)
class Layer:
    """Steps of the model under test that lead from values with partners, `sources`, to the values `results`.

    An opaque layer is known only by its result, and not by how it is built.
    """

    tape: Tape
    steps: Sequence[Step]
    sources: Sequence[int]
    results: Sequence[int]
    is_opaque: bool = False

    @property
    def kinds(self) -> list[str]:
        return [kind for step in self.steps for kind in step.kinds]

    @cached_property
    def real(self) -> torch.Tensor:
        """The first result, as a kernel without faults would have given it.

        A layer of torchao's is run on its dequantized weight, which leaves out how it rounds its input.
        """
        if self.steps and self.steps[-1].call.takes_torchao and self.weights:
            return self.tape.replay([_dequantized(self.steps[-1])], {})[self.results[0]]
        recorded = self.tape.real(self.results[0])
        meant = self.steps[-1].call.meant if self.steps else None
        if meant is None or meant.numel() != recorded.numel():
            return recorded
        grid = self.tape.grids.get(self.results[0])
        return (grid.clip(meant) if grid else meant).reshape(recorded.shape)

    @property
    def is_dynamic(self) -> bool:
        """Whether it rounds its own input, to the range that it finds."""
        return any(step.call.operator.endswith("_dynamic") for step in self.steps)

    @property
    def rounds_once(self) -> bool:
        """Whether nothing is rounded before its last step."""
        return not any(map(_rounds, self.steps[:-1]))

    @cached_property
    def weights(self) -> list[tuple[torch.Tensor, Grid]] | None:
        """The real values and grids of its rounded constants. None if it rounds in ways not known here."""
        if self.is_opaque or not self.rounds_once:
            return None
        if not self.steps:
            return []
        step = self.steps[-1]
        is_foreign = step.is_quantized and step.call.name.partition("::")[0] not in _KNOWN_ROUNDING
        rounds_inside = step.is_quantized and any(word in step.call.name for word in ("lstm", "gru", "rnn"))
        if is_foreign or rounds_inside or (self.is_dynamic and "conv" in step.kinds):
            return None
        try:
            weights = [*step.rounded, *_stored_weights(step)]
        except RuntimeError:  # Not every engine can unpack every weight.
            return None
        known = [(_real(weight), grid) for weight, grid in weights if grid]
        return known if len(known) == len(weights) else None


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.dequantize().float() if tensor.is_quantized or is_torchao(tensor) else tensor


def _dequantized(step: Step) -> Step:
    args, kwargs = tree_map_only(
        is_torchao, lambda w: w.dequantize().to(w.dtype), (step.call.args, step.call.kwargs)
    )
    return replace(step, call=replace(step.call, args=args, kwargs=kwargs))


def _rounds(step: Step) -> bool:
    if is_move(step.call) or step.kinds in (("relu",), ("max_pool",)) or "pad" in step.call.operator:
        return False
    if is_conversion(step.call):
        return not step.call.operator.startswith("dequantize")
    return step.is_quantized or bool(step.rounded)


def _stored_weights(step: Step) -> Iterator[tuple[torch.Tensor, Grid | None]]:
    for value in tree_leaves((step.call.args, step.call.kwargs)):
        if isinstance(value, torch.ScriptObject):
            weight, _ = unpacked(value)
            yield weight, grid_of(weight) if weight.is_quantized else _half_grid(weight)
        elif is_torchao(value):
            yield value, torchao_grid(value)
        elif getattr(value, "is_quantized", False) and all(value is not each for each, _ in step.rounded):
            yield value, grid_of(value)


def _half_grid(weight: torch.Tensor) -> Grid:
    """As fine as float16 is around each weight."""
    return Grid((weight.abs() * 2**-10).clamp(min=2**-24), torch.zeros(()), -(2**30), 2**30)


@dataclass(frozen=True, eq=False)
class Pair:
    """A layer, and the `partner` steps of the `expected` model, which make its values `results`.

    `feed` says which of the layer's model's values stands for each value that the partner starts from.
    """

    layer: Layer
    expected: Tape
    partner: Sequence[Step]
    results: Sequence[int]
    feed: dict[int, int]

    @property
    def kinds(self) -> list[str]:
        return [kind for step in self.partner for kind in step.kinds]

    @property
    def name(self) -> str:
        """The partner's call that the layer is chiefly made from."""
        shared = [step for step in self.partner if not set(step.kinds).isdisjoint(self.layer.kinds)]
        products = [step for step in shared if not PRODUCTS.isdisjoint(step.kinds)]
        computing = [step for step in self.partner if step.kinds]
        return (products[-1:] or shared or computing or [self.expected.writers[self.results[0]]])[
            0
        ].call.layer

    @cached_property
    def fed(self) -> dict[int, torch.Tensor]:
        """The layer's own inputs, as the partner takes them."""
        real = self.layer.tape.real
        return {theirs: self.expected.holding(theirs, real(ours)) for theirs, ours in self.feed.items()}

    @cached_property
    def wanted(self) -> torch.Tensor:
        """The partner's result on the layer's inputs, with weights rounded and range clipped alike."""
        result = self._result(self.rounded_partner(), self.fed)
        grid = self.layer.tape.grids.get(self.layer.results[0])
        if grid is None:
            return result
        if "relu" in self.layer.kinds and "relu" not in self.kinds:  # Its range would hide the added ReLU.
            return result.clamp(max=grid.real(grid.highest))
        return grid.clip(result)

    @cached_property
    def error(self) -> float:
        return largest(difference(self.wanted, self.layer.real))

    @property
    def sqnr(self) -> float:
        return decibels(*energies([self.wanted], [self.layer.real]))

    @cached_property
    def agrees(self) -> bool:
        """Whether no element is further from the partner's than rounding can take it."""
        grid = self.layer.tape.grids.get(self.layer.results[0])
        floats = [each.dtype for each in (self.wanted, self.layer.real) if each.is_floating_point()]
        precision = max([_FLOAT_ERROR, *(8 * torch.finfo(dtype).eps for dtype in floats)])
        allowed = precision * largest(_finite(self.wanted)) + (
            _OUTPUT_STEPS * largest(grid.scale) if grid else 0
        )
        if self.error <= allowed or not self.layer.is_dynamic:
            return self.error <= allowed
        return any(self.error <= allowed + 2 * self._input_rounding(highest) for highest in (127, 255))

    def rounded_partner(self) -> list[Step]:
        """The partner with the layer's weights in place of its own, wherever rounding explains them."""
        return (
            [_with_weights(step, self) for step in self.partner] if self.layer.weights else list(self.partner)
        )

    def _input_rounding(self, highest: int) -> float:
        rounded = {
            number: dynamic_grid(value, highest).round(value).to(value.dtype)
            if value.is_floating_point()
            else value
            for number, value in self.fed.items()
        }
        return largest(difference(self.wanted, self._result(self.rounded_partner(), rounded)))

    def _result(self, steps: Sequence[Step], given: dict[int, torch.Tensor]) -> torch.Tensor:
        return self.expected.real(self.results[0], self.expected.replay(steps, given).get(self.results[0]))


def _with_weights(step: Step, pair: Pair) -> Step:
    if set(step.kinds).isdisjoint(pair.layer.kinds):
        return step

    def rounded(value: Any) -> Any:
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return value
        fitting = [
            each for each in pair.layer.weights or () if each[0].squeeze().shape == value.squeeze().shape
        ]
        if not fitting:
            return value
        gain = _folded_gain(step, value, pair)
        folded = value * gain
        if len(fitting) > 1:  # A norm has several constants of one shape.
            fitting.sort(key=lambda each: largest(each[0].reshape(value.shape) - folded))
        weight, grid = fitting[0]
        explained = (grid.clip(folded.reshape(weight.shape)) - weight).abs() <= 1.01 * grid.scale
        usable = explained.reshape(value.shape) & (gain != 0)
        return torch.where(usable, weight.reshape(value.shape) / gain, value).to(value.dtype)

    args, kwargs = tree_map(rounded, (step.call.args, step.call.kwargs))
    return replace(step, call=replace(step.call, args=args, kwargs=kwargs))


def _folded_gain(step: Step, weight: torch.Tensor, pair: Pair) -> torch.Tensor:
    """The factor of each output channel in a batch norm that the layer has taken into its weight."""
    norms = [each for each in pair.partner if each.kinds == ("batch_norm",) and each.inputs == step.outputs]
    if not norms or "batch_norm" in pair.layer.kinds:
        return torch.ones(())
    named, axis = norms[0].call.named(), int("transpose" in step.call.operator)
    variance = named.get("running_var")
    if not isinstance(variance, torch.Tensor) or len(variance) != weight.shape[axis]:
        return torch.ones(())
    gain: torch.Tensor = (1 if named["weight"] is None else named["weight"]) / (
        variance + named["eps"]
    ).sqrt()
    return gain.reshape([-1 if dim == axis else 1 for dim in range(weight.ndim)])
