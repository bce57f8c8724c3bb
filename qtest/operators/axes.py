"""Turns one record into its cases. Each axis is a method, and applies to every operator that it fits."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

from qtest.operators.draw import QPARAMS, SHAPES, Draw, Setting
from qtest.operators.layouts import LAYOUTS, UNUSUAL_LAYOUTS
from qtest.operators.record import Arguments, Case, Earlier, Operator, tensors_in
from qtest.operators.tensors import Tensor

# A record with more variants and axes has more combinations worth trying.
MIXTURES_PER_POINT = 8
# No power of two, so that the chunks end inside a vector.
THREADS = 3


class Axes:
    """The cases of one operator for one seed. A case depends on its name, not on the cases before it."""

    def __init__(self, operator: Operator, seed: int) -> None:
        self.operator = operator
        self._seed = seed
        self._usual = Setting(operator.dtypes[0])
        draw = self._draw(self._usual, "typical")
        self.typical = Case(operator.name, "typical", operator.sample(draw), self._usual)
        self._layouts = (*UNUSUAL_LAYOUTS, *operator.also)
        shapes = self._fitting(SHAPES) if "shape" in draw.consulted else ["typical"]
        self.has_large_cases = "large" in shapes
        self._shapes = [name for name in shapes if name != "large"]
        self._qparams = self._fitting(QPARAMS) if "qparams" in draw.consulted else ["ordinary"]

    def values(self) -> Iterator[Case]:
        """Every variant, shape and choice of qparams, with the further dtypes taking turns at them too."""
        points = self._points()
        yield self.typical
        yield from (self._case(*point) for point in points)
        for dtype in self.operator.dtypes[1:]:
            yield self._case(Setting(dtype), {})
        for (setting, options), dtype in zip(points, cycle(self.operator.dtypes[1:])):
            yield self._case(replace(setting, dtype=dtype), options)
        if self.has_large_cases:
            yield self._large()

    def layouts(self) -> Iterator[Case]:
        """Each layout of each tensor alone and of all together; then each variant and shape in one layout.

        That one is channels-last where it fits, because those kernels are separate code.
        """
        names = [name for name, value in self.typical.arguments.items() if tensors_in(value)]
        groups = [[name] for name in names] + [names]
        laid_out = (
            self._laid_out(self.typical, layout, group) for layout in self._layouts for group in groups
        )
        yield from {case.name: case for case in laid_out if case}.values()
        points = self._points(qparams=False)
        points[:0] = [(Setting(dtype), {}) for dtype in self.operator.dtypes[1:]]
        for point, fallback in zip(points, cycle(("transposed", "strided"))):
            if found := self._in_other_layout(self._case(*point), fallback):
                yield found
        if self.has_large_cases and (large := self._laid_out(self._large(), "channels_last")):
            yield large

    def threads(self) -> Iterator[Case]:
        """Large samples on several threads: each dtype and variant, contiguous and in another layout."""
        large = replace(self._usual, shape="large")
        cases = [self._case(replace(large, dtype=dtype), {}) for dtype in self.operator.dtypes]
        cases += [self._case(large, options) for options in self.operator.variants]
        for case in cases:
            for each in filter(None, (case, self._in_other_layout(case, "transposed"))):
                yield replace(each, name=f"{each.name}, {THREADS} threads", threads=THREADS)

    def reuse(self) -> Iterator[Case]:
        """The typical call, after another call has used the same prepared objects."""
        operator, case = self.operator, self.typical
        prepared = set(re.findall(r"\w+", operator.prepare))
        other = self._case(self._usual, {}, "other").arguments
        free = {name: value for name, value in other.items() if name not in prepared}
        tensors = {name: value for name, value in free.items() if tensors_in(value)}
        scalars = {name: value for name, value in free.items() if name not in tensors and value != case[name]}
        earlier = {"the same call": Earlier(operator.call, {})}
        for changes in (free, tensors, *({name: value} for name, value in scalars.items())):
            if changes:
                earlier[f"a call with another {', '.join(changes)}"] = Earlier(operator.call, changes)
        earlier |= {sibling: Earlier(sibling, {}, is_sibling=True) for sibling in operator.siblings}
        for name, call in earlier.items():
            yield replace(case, name=f"after {name}", earlier=call)

    def invalid(self) -> Iterator[Case]:
        for name, spoil in self.operator.invalid.items():
            changes = spoil(self.typical.arguments) if callable(spoil) else spoil
            arguments = {**self.typical.arguments, **changes}
            yield replace(self.typical, name=f"invalid: {name}", arguments=arguments, invalid=name)

    def mixtures(self) -> Iterator[Case]:
        """Random points on all the axes at once, for faults that need several conditions."""
        pick = self._draw(self._usual, "mixtures").choice
        for number in range(MIXTURES_PER_POINT * (len(self._points()) + 1)):
            setting = Setting(pick(*self.operator.dtypes), pick(*self._shapes), pick(*self._qparams))
            case = self._case(setting, pick({}, *self.operator.variants), f"mixture {number}")
            for name in case.arguments:
                case = self._laid_out(case, pick("contiguous", *self._layouts), [name]) or case
            yield case

    def _points(self, qparams: bool = True) -> list[tuple[Setting, Arguments]]:
        """Everything that is one move away from the typical sample."""
        settings = [replace(self._usual, shape=name) for name in self._shapes]
        settings += [replace(self._usual, qparams=name) for name in self._qparams if qparams]
        moved: list[tuple[Setting, Arguments]] = [(each, {}) for each in settings if each != self._usual]
        return [(self._usual, options) for options in self.operator.variants] + moved

    def _large(self) -> Case:
        return self._case(replace(self._usual, shape="large"), {})

    def _fitting(self, names: Arguments) -> list[str]:
        return [name for name in names if name not in self.operator.without]

    def _draw(self, setting: Setting, name: str) -> Draw:
        return Draw(np.random.default_rng([self._seed, zlib.crc32(name.encode())]), setting)

    def _case(self, setting: Setting, options: Arguments, label: str = "") -> Case:
        moves = {key: value for key, value in vars(setting).items() if value != getattr(self._usual, key)}
        words = [
            f"{key}={getattr(value, '__name__', value)}" for key, value in (*options.items(), *moves.items())
        ]
        name = ", ".join(filter(None, [label, *words]))
        arguments = self.operator.sample(self._draw(setting, name), **options)
        return Case(self.operator.name, name, arguments, setting, options)

    def _in_other_layout(self, case: Case, fallback: str) -> Case | None:
        order = ("channels_last", "channels_last_3d", fallback, "strided")
        return next(filter(None, (self._laid_out(case, layout) for layout in order)), None)

    def _laid_out(self, case: Case, layout: str, names: list[str] | None = None) -> Case | None:
        """The case with the named tensors, or all, in that layout; None if it fits none of them."""
        without = self.operator.without
        changed = {
            name: _in_layout(case[name], layout)
            for name in names or case.arguments
            if layout not in without
            and f"{name}:{layout}" not in without
            and any(
                tensor.layout != layout and LAYOUTS[layout].fits(tensor) for tensor in tensors_in(case[name])
            )
        }
        if not changed:
            return None
        name = f"{case.name}, {layout} {' and '.join(changed)}"
        return replace(case, name=name, arguments={**case.arguments, **changed})


def _in_layout(value: Any, layout: str) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_in_layout(each, layout) for each in value)
    if isinstance(value, Tensor) and LAYOUTS[layout].fits(value):
        return replace(value, layout=layout, values=LAYOUTS[layout].holds(value.values))
    return value
