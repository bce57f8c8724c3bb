"""Ranks layers by what each costs the model's output, when it alone is quantized.

The layer's own kernels run on the float model's values, and the float model carries on from their result.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from qtest.checking.result import LayerCost
from qtest.graph.grids import Grid, dynamic_grid
from qtest.graph.pairing import Pairing
from qtest.graph.pairs import Pair, decibels, difference, energies, largest
from qtest.graph.tape import Step

HIGHEST_DB = 200.0
"""Stands for no noise at all, which JSON has no number for."""

_BORROWED_SHARE = 0.5
"""Of the noise of an input that another layer has rounded, so that a bad range's own layer ranks first."""
_FEW_STEPS = 16
_BULK = 0.99
_MOST_FOR_QUANTILES = 100_000


def shown(level: float) -> float:
    return round(max(-HIGHEST_DB, min(HIGHEST_DB, level)), 1)


@dataclass
class _Cost:
    noise: float = 0.0
    worst: float = -1.0
    cause: str | None = None


class Ranking:
    """Adds up the costs over batches. `unranked` names the layers that could not be run alone."""

    def __init__(self) -> None:
        self.unranked: set[str] = set()
        self._signal = 0.0
        self._costs: dict[str, _Cost] = defaultdict(_Cost)

    def add(self, pairing: Pairing, name_of: Callable[[Pair], str]) -> None:
        outputs = [pairing.expected.real(number) for number in pairing.expected.outputs]
        self._signal += energies(outputs, outputs)[0]
        makers = {number: pair for pair in reversed(pairing.pairs) for number in pair.layer.results}
        for pair in pairing.pairs:
            if pair in pairing.rescaled:
                self.unranked.add(name_of(pair))
                continue
            try:
                self._add_layer(_Alone(pair, pairing), name_of(_owner(pair, pairing, makers)), outputs)
            except (RuntimeError, IndexError):  # Later shapes or indices depend on the layer's values.
                self.unranked.add(name_of(pair))

    def layers(self) -> list[LayerCost]:
        costs = sorted(enumerate(self._costs.items()), key=lambda item: -item[1][1].noise)
        return [
            LayerCost(name, shown(decibels(self._signal, cost.noise)), position, cost.cause)
            for position, (name, cost) in costs
        ]

    def _add_layer(self, alone: "_Alone", name: str, outputs: list[torch.Tensor]) -> None:
        if (results := alone.results()) is None:
            return
        _, noise = energies(outputs, alone.pair.expected.outputs_with(results))
        cost = self._costs[name]
        cost.noise += noise
        if noise > cost.worst:
            cost.worst, cost.cause = noise, alone.cause()


def _owner(pair: Pair, pairing: Pairing, makers: dict[int, Pair]) -> Pair:
    """A float call is not to blame for an input that was rounded as another layer's output."""
    if any(step.is_quantized or step.rounded for step in pair.layer.steps):
        return pair
    _, origins = pairing.with_conversions(pair)
    maker = makers.get(origins[0]) if len(origins) == 1 else None
    if maker is None or maker is pair:
        return pair
    return _owner(maker, pairing, makers) if set(maker.layer.kinds) <= {"relu", "clamp"} else maker


class _Alone:
    """One layer, with the conversions before it, on the float model's values."""

    def __init__(self, pair: Pair, pairing: Pairing) -> None:
        self.pair = pair
        self._pairing = pairing
        self._steps, self._origins = pairing.with_conversions(pair)
        self._values: dict[int, torch.Tensor] = {}
        self._exact = pair.expected.real(pair.results[0])

    def results(self) -> dict[int, torch.Tensor] | None:
        """The float model's values with the layer in its place. None if the layer itself rounds nothing."""
        if (
            not any(step.is_quantized or step.rounded for step in self._steps)
            or not self._exact.is_floating_point()
        ):
            return None
        expected, actual, partners = self.pair.expected, self._pairing.actual, self._pairing.partners
        origins = [number for number in self._origins if number in partners]
        given = {number: actual.holding(number, expected.real(partners[number])) for number in origins}
        self._values = actual.replay(self._steps, given)
        borrowed = {
            partners[number]: expected.holding(partners[number], actual.real(number, given[number]))
            for number in origins
            if number in actual.grids
        }
        exact_on_borrowed = expected.replay(self.pair.partner, borrowed) if borrowed else {}
        results = {}
        for ours, theirs in zip(self.pair.layer.results, self.pair.results, strict=False):
            if actual.values[ours].shape == expected.values[theirs].shape:
                result, exact = actual.real(ours, self._values[ours]), expected.real(theirs)
                before = exact_on_borrowed.get(theirs, exact)
                if largest(difference(before, result)) > 1e-6 * largest(result.nan_to_num(0.0, 0.0, 0.0)):
                    spared = (1 - math.sqrt(_BORROWED_SHARE)) * difference(exact, before)
                    results[theirs] = expected.holding(theirs, result - spared)
        return results or None

    def cause(self) -> str | None:
        """What is wrong with the grid that makes most of the layer's error, if anything is."""
        if self.pair in self._pairing.differing:
            return None
        ours = self.pair.layer.results[0]
        whole = self._error(self._pairing.actual.real(ours, self._values[ours]))
        for part, real, grid, error in self._grids():
            if (trouble := _trouble(part, real, grid)) and error() > whole / 2:
                return trouble
        return None

    def _grids(self) -> Iterator[tuple[str, torch.Tensor, Grid, Callable[[], float]]]:
        """Each rounded part of the layer, with a measure of the error that it alone makes."""
        pair, expected, actual = self.pair, self.pair.expected, self._pairing.actual
        layer = replace(pair.layer)
        for weight, grid in layer.weights or ():
            partner = replace(pair, layer=layer).rounded_partner
            yield "weight", weight, grid, lambda: self._error_of(partner(), {})  # noqa: B023
        if grid_out := actual.grids.get(layer.results[0]):
            yield (
                "output",
                self._seen(self._exact),
                grid_out,
                lambda: self._error(grid_out.round(self._exact)),
            )
        for theirs, ours in pair.feed.items():
            real = expected.real(theirs)
            if real.is_floating_point() and (grid_in := self._input_grid(ours, real)):
                rounded = {theirs: expected.holding(theirs, grid_in.round(real))}
                yield "input", real, grid_in, lambda: self._error_of(pair.partner, rounded)  # noqa: B023

    def _input_grid(self, number: int, real: torch.Tensor) -> Grid | None:
        if not self.pair.layer.is_dynamic:
            return self._pairing.actual.grids.get(number)
        call = self.pair.layer.steps[-1].call
        is_reduced = call.named().get("reduce_range")
        return dynamic_grid(real, 127 if is_reduced and torch.backends.quantized.engine != "qnnpack" else 255)

    def _error_of(self, steps: Sequence[Step], given: dict[int, torch.Tensor]) -> float:
        return self._error(self.pair.expected.replay(steps, given)[self.pair.results[0]])

    def _error(self, result: torch.Tensor) -> float:
        return energies([self._seen(self._exact)], [self._seen(result)])[1]

    def _seen(self, result: torch.Tensor) -> torch.Tensor:
        """What is left of a result after an activation that clips it anyway."""
        tape, number = self.pair.expected, self.pair.results[0]
        readers = tape.readers[number]
        if len(readers) == 1 and readers[0].kinds in (("relu",), ("clamp",)):
            return tape.replay(readers, {number: result})[readers[0].outputs[0]]
        return result


def _trouble(part: str, real: torch.Tensor, grid: Grid) -> str | None:
    real = real.nan_to_num(0.0)
    clipped = grid.clip(real)
    beyond = (real - clipped).abs() > grid.scale
    if energies([real], [clipped])[1] > energies([clipped], [grid.round(real)])[1] and beyond.any():
        reach = f"{float(real.min()):.3g} to {float(real.max()):.3g}"
        held = f"{float(grid.real(grid.lowest).min()):.3g} to {float(grid.real(grid.highest).max()):.3g}"
        share = np.format_float_positional(100 * float(beyond.float().mean()), 2, fractional=False, trim="-")
        return f"clipping: {share}% of its {part} ({reach}) is beyond the range, {held}"
    integers = grid.integers(real).flatten()
    sample = integers[:: len(integers) // _MOST_FOR_QUANTILES | 1]
    low, high = torch.quantile(
        sample.float(), torch.tensor([1 - _BULK, 1 + _BULK]) / 2, interpolation="nearest"
    )
    used = int(high - low) + 1
    if used <= min(_FEW_STEPS, (grid.highest - grid.lowest) // 4):
        return f"range: {_BULK:.0%} of its {part} uses {used} of {grid.highest - grid.lowest + 1} levels"
    return None
