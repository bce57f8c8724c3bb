"""The low-bit optimizers, step by step: float Adam on the stored moments, which are then rounded again."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from qtest.catalog.torchao.builders.records import record
from qtest.catalog.torchao.builders.samples import floats
from qtest.operators import UNUSUAL_LAYOUTS, Arguments, Array, Close, Depending, Draw, Operator, Tensor
from qtest.reference.estimates import UNQUANTIZED, Scheme
from qtest.reference.float_schemes import Float8
from qtest.reference.floats import FLOAT32, FLOATS
from qtest.reference.optimizers import Adam, Levels, decade_levels

CALL = """\
import io, torchao.optim
def dense(moment): return moment.dequantize() if hasattr(moment, "codes") else moment.clone()
parameter = torch.nn.Parameter(start.clone())
optimizer, history = torchao.optim.{name}([parameter], **options), []
for gradient in gradients:
    parameter.grad = gradient
    with torch.compiler.set_stance("force_eager"): optimizer.step()
    moments = [dense(value).flatten() for key, value in optimizer.state[parameter].items() if key != "step"]
    history.append([parameter.detach().flatten().clone(), *moments])
    if resumed:
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        optimizer = torchao.optim.{name}([parameter], **options)
        optimizer.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
history"""
CHOSEN = {"lr": 0.05, "betas": (0.8, 0.7), "eps": 0.01, "weight_decay": 0.3}
SMALLEST_QUANTIZED = 4096
DOUBT = 64 * FLOAT32.unit
"""Of a step's dozen roundings in float32, some of which the corrections for the first steps magnify."""


@dataclass(frozen=True)
class LowBit:
    name: str
    first: Scheme
    second: Scheme
    group: int

    def sample(
        self,
        draw: Draw,
        shape: tuple[int, ...] = (16, 256),
        fill: str = "",
        defaults: bool = False,
        amsgrad: bool = False,
        resumed: bool = False,
    ) -> Arguments:
        return {
            "start": floats(draw, shape),
            "gradients": [floats(draw, shape, fill, size=size) for size in (1.0, 0.25)],
            "options": {} if defaults else {**CHOSEN, "amsgrad": amsgrad},
            "resumed": resumed,
        }

    def reference(self, start: Tensor, gradients: list[Tensor], options: Arguments, **_: Any) -> Depending:
        decoupled = "AdamW" in self.name
        given = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01 * decoupled, **options}
        adam = Adam(given["lr"], given["betas"], given["eps"], given["weight_decay"], decoupled)
        quantized = start.values.size >= SMALLEST_QUANTIZED and start.values.size % self.group == 0
        schemes = (self.first, self.second, self.second) if quantized else (UNQUANTIZED,) * 3
        stored_in = "float32" if quantized else start.dtype

        def stored(scheme: Scheme, moment: Array) -> Close:
            """A moment that was computed a little differently may have gone to the next level."""
            doubt = DOUBT * np.abs(moment).max()
            ends = [scheme.rounded(moment + side * doubt, "float32") for side in (-1, 1)]
            error = np.abs(ends[1].real - ends[0].real) / 2 + ends[0].error + ends[1].error + doubt
            return Close(
                (ends[0].real + ends[1].real) / 2, error + FLOATS[stored_in].spacing(moment), stored_in
            )

        def expect(history: list[list[Tensor]]) -> list[list[Close]]:
            expected, before = [], [start.real.ravel(), *np.zeros((3, start.values.size))]
            for step, gradient in enumerate(gradients, 1):
                moments = list(adam.moments(before[0], gradient.real.ravel(), before[1], before[2]))
                if given.get("amsgrad"):
                    moments.append(np.maximum(before[3], moments[1]))
                moved = adam.moved(before[0], moments[0], moments[-1], step)
                error = FLOATS[start.dtype].spacing(moved) + DOUBT * (
                    np.abs(moved) + adam.lr / (1 - adam.betas[1])
                )
                expected.append([Close(moved, error, start.dtype), *map(stored, schemes, moments)])
                before = [each.real for each in history[step - 1]]
            return expected

        return Depending(expect)

    def record(self) -> Operator:
        variants: list[Arguments] = [{"defaults": True}, {"amsgrad": True}]
        if "AdamW" in self.name:
            variants += [{"resumed": True}, {"fill": "zero_row"}, {"shape": (15, 256)}, {"shape": (4099,)}]
        made = record(self.name, CALL.format(name=self.name), self.sample, self.reference, variants)
        return replace(made, dtypes=("float32", "bfloat16"), also=(), without=UNUSUAL_LAYOUTS)


_FP8 = Float8(block=(256,), least_peak=1e-12)
_FORMATS: dict[str, tuple[Scheme, Scheme, int]] = {
    "8bit": (Levels(decade_levels(8, signed=True), 256), Levels(decade_levels(8, signed=False), 256), 256),
    "4bit": (Levels(decade_levels(4, signed=True), 128), Levels(np.arange(1, 17) / 16, 128), 128),
    "Fp8": (_FP8, _FP8, 256),
}

OPERATORS = [
    LowBit(f"{algorithm}{suffix}", *details).record()
    for algorithm in ("Adam", "AdamW")
    for suffix, details in _FORMATS.items()
]
