"""Pairs each layer of a transformed model with the calls of the original that it stands for.

Passes rename, fuse and insert layers, so the pairing follows the flow of values through both models and not
their names. A layer's partner starts from the partners of its inputs, and is given the layer's own inputs.
An error therefore shows in the layer that makes it, and in no later one.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from qtest.graph.grids import is_conversion
from qtest.graph.kinds import PRODUCTS
from qtest.graph.pairs import Layer, Pair, decibels, difference, energies
from qtest.graph.tape import Step, Tape

_FUSED_CALLS = 3
"""How many more calls a partner may have than its layer, as in conv, batch norm, add and ReLU."""
_ALIKE_DB = 12
"""Above this, two values that no structure connects are taken for the same one."""
_FAR_WORSE_DB = 10
_OVERSTATED = 10
"""A difference that alone would cause so many times the model's whole noise is undone by a later layer."""


@dataclass
class Pairing:
    """`partners` maps values of `actual` to those of `expected`. No conversion made those in `origins`.

    `differing` are the pairs that compute different functions. `rescaled` are those whose difference a later
    layer takes back, as after equalization.
    """

    expected: Tape
    actual: Tape
    partners: dict[int, int] = field(default_factory=dict)
    origins: set[int] = field(default_factory=set)
    pairs: list[Pair] = field(default_factory=list)
    differing: list[Pair] = field(default_factory=list)
    rescaled: list[Pair] = field(default_factory=list)

    def with_conversions(self, pair: Pair) -> tuple[list[Step], list[int]]:
        """The layer's steps after the conversions that lead up to it, and the origins of those."""
        conversions, origins = self.actual.leading_to(pair.layer.sources, self.origins)
        return [*conversions, *pair.layer.steps], origins


def pair_layers(expected: Tape, actual: Tape) -> Pairing:
    """Both tapes are of the same batch."""
    walk = _Walk(Pairing(expected, actual))
    for ours, theirs in zip(actual.inputs, expected.inputs, strict=True):
        walk.join(ours, theirs)
    for step in actual.steps:
        walk.take(step)
    for ours, theirs in zip(actual.outputs, expected.outputs, strict=False):
        walk.take_output(ours, theirs)
    return walk.pairing


class _Walk:
    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self._expected, self._actual, self._partners = pairing.expected, pairing.actual, pairing.partners
        self._taken: dict[int, int] = {}
        self._fused: set[Step] = set()
        outputs = [[tape.real(each) for each in tape.outputs] for tape in (self._expected, self._actual)]
        _, self._noise = energies(*outputs)

    def join(self, ours: int, theirs: int) -> None:
        self._partners[ours] = theirs
        self._taken[theirs] = ours
        self.pairing.origins.add(ours)

    def take(self, step: Step) -> None:
        if is_conversion(step.call) and step.inputs[0] in self._partners:
            self._partners[step.outputs[0]] = self._partners[step.inputs[0]]
            return
        if not step.kinds and not self._partners.keys() >= set(step.inputs):
            return  # What it moves has no partner, so what follows is paired from further back.
        steps, sources = self._actual.leading_to(step.outputs, self._partners)
        layer = Layer(self._actual, steps, sources, step.outputs)
        pair = self._by_structure(layer) if layer.rounds_once else None
        if pair is None and (not layer.rounds_once or not PRODUCTS.isdisjoint(layer.kinds)):
            pair = self._by_value(layer)
        if pair:
            for ours, theirs in zip(layer.results, pair.results, strict=False):
                if self._fits(ours, theirs):
                    self.join(ours, theirs)
            self._keep(pair)

    def take_output(self, ours: int, theirs: int) -> None:
        """Pairs what a model has lost, gained or rounded after its last layer."""
        is_whole = self._partners.get(ours) == theirs and ours in self.pairing.origins
        if not is_whole and self._fits(ours, theirs) and theirs in self._expected.writers:
            steps, sources = self._actual.leading_to([ours], self._partners)
            self._keep(self._pair(Layer(self._actual, steps, sources, [ours]), [theirs]))

    def _keep(self, pair: Pair) -> None:
        self._fused.update(step for step in pair.partner if step.kinds)
        kept = replace(pair, layer=replace(pair.layer))  # Without the tensors that it has cached.
        self.pairing.pairs.append(kept)
        if _is_comparable(pair) and not pair.agrees and not _may_be_earlier_rounding(pair):
            is_undone = self._noise_from(pair) > _OVERSTATED * self._noise
            (self.pairing.rescaled if is_undone else self.pairing.differing).append(kept)

    def _noise_from(self, pair: Pair) -> float:
        """What the pair's difference alone would do to the outputs."""
        tape, number = self._expected, pair.results[0]
        shifted = tape.real(number) + difference(pair.wanted, pair.layer.real)
        try:
            outputs = tape.outputs_with({number: tape.holding(number, shifted)})
        except (RuntimeError, IndexError):  # The run's shapes or indices depended on its values.
            return 0.0
        return energies([tape.real(each) for each in tape.outputs], outputs)[1]

    def _by_structure(self, layer: Layer) -> Pair | None:
        """The likeliest partner that agrees. If none does, the likeliest with the same kind of call."""
        wanted = Counter(layer.kinds)
        if not PRODUCTS.isdisjoint(wanted) and "batch_norm" not in self._next_kinds(layer.results[0]):
            wanted["batch_norm"] += 1

        def likelihood(pair: Pair) -> int:
            found = Counter(pair.kinds)
            return 2 * (found & wanted).total() - (found - wanted).total()

        chief = layer.steps[-1].kinds[:1]
        near = self._candidates(layer, len(layer.kinds) + _FUSED_CALLS)
        pairs = [pair for pair in near if _products(pair.kinds) == _products(layer.kinds)]
        alike = [pair for pair in pairs if set(chief) <= set(pair.kinds)]
        alike.sort(key=lambda pair: (-likelihood(pair), len(pair.partner)))
        if agreeing := next((pair for pair in alike if _runs(pair) and pair.agrees), None):
            return agreeing
        alike = list(filter(_runs, alike))
        if not (chief and alike):
            return None
        if layer.weights is not None:
            alike = [pair for pair in alike if likelihood(pair) == likelihood(alike[0])]
        return max(alike, key=lambda pair: pair.sqnr)

    def _by_value(self, layer: Layer) -> Pair | None:
        """For a layer that a pass has taken apart, such as attention."""

        def likeness(pair: Pair) -> float:
            return decibels(*energies([self._expected.real(pair.results[0])], [layer.real]))

        near = self._candidates(layer, 2 * len(layer.kinds) + _FUSED_CALLS)
        pairs = [pair for pair in near if bool(_products(pair.kinds)) == bool(_products(layer.kinds))]
        best = max(pairs, key=likeness, default=None)
        if best is None or likeness(best) < _ALIKE_DB:
            return None
        return replace(best, layer=replace(layer, is_opaque=True))

    def _candidates(self, layer: Layer, most_kinds: int) -> Iterator[Pair]:
        """The ways from the partners of the layer's inputs to a value of its shape that is still free."""
        reached = [self._partners[number] for number in layer.sources if number in self._partners]
        seen: set[Step] = set()
        for number in reached:
            for step in self._expected.readers[number]:
                if step in seen or step.outputs[0] in self._taken:
                    continue
                seen.add(step)
                pair = self._pair(layer, step.outputs)
                if len(pair.kinds) <= most_kinds:
                    reached += step.outputs
                    if step not in self._fused and self._fits(layer.results[0], step.outputs[0]):
                        yield pair

    def _pair(self, layer: Layer, results: list[int]) -> Pair:
        steps, sources = self._expected.leading_to(results, self._taken)
        own = {self._partners[number]: number for number in layer.sources if number in self._partners}
        feed = {number: own.get(number, self._taken[number]) for number in sources if number in self._taken}
        return Pair(layer, self._expected, steps, results, feed)

    def _fits(self, ours: int, theirs: int) -> bool:
        return self._actual.values[ours].shape == self._expected.values[theirs].shape

    def _next_kinds(self, number: int) -> set[str]:
        readers = self._actual.readers[number]
        return {kind for step in readers for kind in step.kinds or self._next_kinds(step.outputs[0])}


def _products(kinds: list[str]) -> int:
    return sum(kind in PRODUCTS for kind in kinds)


def _runs(pair: Pair) -> bool:
    """A wrong candidate may not take the layer's inputs at all."""
    try:
        return pair.wanted.shape == pair.layer.real.shape
    except (RuntimeError, IndexError):
        return False


def _is_comparable(pair: Pair) -> bool:
    layer = pair.layer
    may_use_escaped = any(step.after_escape for step in layer.steps) and PRODUCTS.isdisjoint(layer.kinds)
    is_random = any(step.random_state is not None for step in pair.partner)
    if may_use_escaped or is_random or not layer.real.is_floating_point():
        return False
    return layer.weights is not None and _runs(pair)


def _may_be_earlier_rounding(pair: Pair) -> bool:
    """A partner repeats an earlier product, unrounded, where a pass has merged two equal calls.

    The layer may then be about as far from it as its inputs are from theirs.
    """
    if not pair.layer.kinds or _products(pair.layer.kinds) == _products(pair.kinds):
        return False
    inputs = [decibels(*energies([pair.expected.real(number)], [fed])) for number, fed in pair.fed.items()]
    return pair.sqnr > min([2 * _ALIKE_DB, *inputs]) - _FAR_WORSE_DB
