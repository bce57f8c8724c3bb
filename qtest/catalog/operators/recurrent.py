"""Dynamically quantized recurrent cells and networks."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import call_of, resized
from qtest.catalog.operators.builders.layers import LINEAR
from qtest.catalog.operators.builders.packed import FBGEMM, LIMITS
from qtest.defects import Limit, Raises
from qtest.operators import Arguments, Array, Close, Draw, Operator, Tensor
from qtest.operators.draw import QPARAMS, SHAPES
from qtest.reference import recurrent
from qtest.reference.dynamic import as_half, on_grid

# States are of the order of 1 and pass through a few dozen float32 operations per step.
STATE_ERROR = 1e-5
# What remains to be checked once an activation on a tie may have been rounded either way.
ERROR_AFTER_A_TIE = 0.1
UNUSED_QPARAMS = [name for name in QPARAMS if name != "ordinary"]


@dataclass(frozen=True)
class Recurrent:
    """One kind of cell, and the arithmetic of its products.

    That is "int8" for dynamic quantization, "float16" for such weights, and "float32" for reference modules.
    ``weights`` and ``biases`` alternate between input and hidden, for each layer and direction in turn.
    """

    name: str
    cell: recurrent.Cell
    gates: int
    arithmetic: str = "int8"

    @property
    def half(self) -> bool:
        return self.arithmetic == "float16"

    @property
    def state_source(self) -> str:
        return "state" if self.name == "lstm" else "state[0]"

    def cell_sample(self, draw: Draw, batch: int = 3, **options: Any) -> Arguments:
        """A lone cell always reduces the range of its activations."""
        one_step = {"lengths": (1,) * batch, "layers": 1, "bidirectional": False, "packed": True}
        arguments = self.sample(draw, **one_step, reduce_range=True, **options)
        return {**arguments, "state": [Tensor(each.values[0]) for each in arguments["state"]]}

    def cell_reference(self, state: list[Tensor], **arguments: Any) -> Any:
        _, *states = self.reference(state=[Tensor(each.values[None]) for each in state], **arguments)
        results = [replace(each, real=np.asarray(each.real)[0]) for each in states]
        return results if self.name == "lstm" else results[0]

    def sample(self, draw: Draw, **options: Any) -> Arguments:
        """Draws again while any activation lies on a tie, since one flipped step spreads to later ones."""
        candidates = (self._candidate(draw, **options) for _ in count())
        return next(each for each in candidates if self._is_free_of_ties(each))

    def _is_free_of_ties(self, arguments: Arguments) -> bool:
        """An engine that ignores ``reduce_range`` meets other ties."""
        readings = ({**arguments, "reduce_range": each} for each in {False, arguments["reduce_range"]})
        return all(self.reference(**each)[0].error == STATE_ERROR for each in readings)

    def reference(
        self,
        x: Tensor,
        state: list[Tensor],
        weights: list[Tensor],
        biases: list[Tensor],
        batch_sizes: list[int],
        bidirectional: bool,
        batch_first: bool,
        reduce_range: bool,
        **_: Any,
    ) -> list[Close]:
        ties = []

        def linear(weight: Tensor, bias: Tensor) -> recurrent.Linear:
            def apply(rows: Array) -> Array:
                if self.arithmetic == "int8":
                    rows, doubt = on_grid(rows, reduce_range)
                    ties.append(doubt.any())
                return np.asarray(rows @ (as_half(weight.real) if self.half else weight.real).T + bias.real)

            return apply

        layers = list(map(linear, weights, biases))
        by_time = x.real.swapaxes(0, 1) if batch_first else x.real
        output, final = recurrent.network(
            self.cell,
            list(zip(layers[::2], layers[1::2], strict=True)),
            by_time.reshape(-1, x.shape[-1]),
            batch_sizes,
            np.stack([each.real for each in state]),
            directions=1 + bidirectional,
        )
        output = output.reshape(*by_time.shape[:-1], -1)
        results = [output.swapaxes(0, 1) if batch_first else output, *final]
        return [Close(real, ERROR_AFTER_A_TIE if any(ties) else STATE_ERROR) for real in results]

    def _candidate(
        self,
        draw: Draw,
        *,
        lengths: tuple[int, ...] = (3, 3),
        inputs: int = 7,
        hidden: int = 5,
        layers: int = 2,
        bidirectional: bool = True,
        batch_first: bool = False,
        reduce_range: bool = False,
        packed: bool = False,
        per_channel: bool = False,
    ) -> Arguments:
        directions, batch, steps = 1 + bidirectional, len(lengths), max(lengths)
        widths = [inputs] * directions + [hidden * directions] * (directions * (layers - 1))
        weights = [
            LINEAR.operands(draw, inputs=size, outputs=self.gates * hidden, per_channel=per_channel)["weight"]
            for width in widths
            for size in (width, hidden)
        ]
        rows = (sum(lengths),) if packed else (batch, steps) if batch_first else (steps, batch)
        return {
            "x": draw.floats((*rows, inputs), -1.5, 2.0),
            "state": [
                draw.floats((len(widths), batch, hidden), -1, 1) for _ in range(1 + (self.name == "lstm"))
            ],
            "weights": [Tensor(each.real.astype(np.float32)) for each in weights] if self.half else weights,
            "biases": [draw.floats((self.gates * hidden,), -0.5, 0.5) for _ in weights],
            "batch_sizes": [sum(length > time for length in lengths) for time in range(steps)],
            "layers": layers,
            "bidirectional": bidirectional,
            "batch_first": batch_first,
            "reduce_range": reduce_range,
        }


LSTM = Recurrent("lstm", recurrent.lstm, 4)
GRU = Recurrent("gru", recurrent.gru, 3)
KINDS = [
    LSTM,
    GRU,
    Recurrent("rnn_tanh", recurrent.rnn_tanh, 1),
    Recurrent("rnn_relu", recurrent.rnn_relu, 1),
]
NETWORKS = [replace(kind, arithmetic=each) for kind in (LSTM, GRU) for each in ("int8", "float16")]

CELL_VARIANTS: list[Arguments] = [
    {"per_channel": True},
    {"batch": 1},
    {"inputs": 67, "hidden": 19},
    {"hidden": 1},
]
NETWORK_VARIANTS: list[Arguments] = [
    {"batch_first": True},
    {"reduce_range": True},
    {"layers": 1, "bidirectional": False, "inputs": 35, "hidden": 19},
    {"layers": 3, "bidirectional": False, "lengths": (1,), "per_channel": True},
]
FIXED_SETTINGS = [*UNUSED_QPARAMS, *(name for name in SHAPES if name != "typical")]
INVALID = {"wrong width": resized("x", 1)}

PACKING = "packed = [torch.ops.quantized.linear_prepack{}(*each) for each in zip(weights, biases)]"
INT8_PARAMS = f"""{PACKING.format("")}
pairs = zip(packed[::2], packed[1::2], biases[::2], biases[1::2])
params = [torch.ops.quantized.make_quantized_cell_params_dynamic(*each, reduce_range) for each in pairs]"""
HALF_PARAMS = f"""{PACKING.format("_fp16")}
pairs = zip(packed[::2], packed[1::2])
params = [torch.ops.quantized.make_quantized_cell_params_fp16(*each) for each in pairs]"""
LEGACY_PARAMS = """floats = [weight.dequantize() for weight in weights]
pairs = zip(floats[::2], floats[1::2], biases[::2], biases[1::2])
params = [torch.ops.quantized.make_quantized_cell_params(*each) for each in pairs]"""


def cell(kind: Recurrent) -> Operator:
    name = f"quantized::quantized_{kind.name}_cell_dynamic"
    return Operator(
        name=name,
        prepare=PACKING.format(""),
        call=call_of(name, f"x, {kind.state_source}, *packed, *biases"),
        sample=kind.cell_sample,
        reference=kind.cell_reference,
        variants=CELL_VARIANTS,
        invalid=INVALID,
        without=FIXED_SETTINGS,
        limits=LIMITS,
    )


def network(kind: Recurrent) -> Operator:
    name = f"aten::quantized_{kind.name}.input"
    return Operator(
        name=name + "_fp16" * kind.half,
        prepare=HALF_PARAMS if kind.half else INT8_PARAMS,
        call=call_of(
            name, f"x, {kind.state_source}, params, True, layers, 0.0, False, bidirectional, batch_first"
        ),
        sample=kind.sample,
        reference=kind.reference,
        variants=NETWORK_VARIANTS,
        invalid=INVALID,
        without=FIXED_SETTINGS,
        backends=FBGEMM if kind.half else None,
        limits=LIMITS,
    )


def packed_network(kind: Recurrent) -> Operator:
    """Takes sequences of unequal lengths."""
    name = f"aten::quantized_{kind.name}.data"
    arguments = (
        f"x, torch.tensor(batch_sizes), {kind.state_source}, params, True, layers, 0.0, False, bidirectional"
    )
    return replace(
        network(kind),
        name=name,
        call=call_of(name, arguments),
        sample=partial(kind.sample, packed=True, lengths=(4, 2, 1)),
        variants=NETWORK_VARIANTS[1:],
    )


def _legacy_sample(draw: Draw, **options: Any) -> Arguments:
    """These parameters quantize float weights themselves. Weights that reach both ends keep their grid."""
    arguments = LSTM.sample(draw, **options)
    for weight in arguments["weights"]:
        weight.values[0, :4] = -128, 0, 127, 0
    return arguments


OPERATORS = [
    *(cell(kind) for kind in KINDS),
    *(network(kind) for kind in NETWORKS),
    *(packed_network(kind) for kind in (LSTM, GRU)),
    replace(
        network(LSTM),
        name="quantized::make_quantized_cell_params",
        prepare=LEGACY_PARAMS,
        sample=_legacy_sample,
        limits=[*LIMITS, Limit("FBGEMM's integer kernels need an x86 CPU.", Raises("unknown architec"))],
        variants=[{"layers": 1}, {"bidirectional": False}, {"inputs": 35, "layers": 1}],
    ),
]
