"""Fake quantization fused with a moving-average observer, which updates its state in place."""

from typing import Any

import numpy as np

from qtest.catalog.operators.builders.common import float32_error
from qtest.catalog.operators.fake_quantize import differentiated, forward, near_tie, shaped
from qtest.catalog.operators.quantize import RANGES_ONLY
from qtest.operators import ROUNDING, Arguments, Array, Close, Depending, Draw, Operator, Tensor
from qtest.reference import fake_quantize, observers, qparams

STATE = ("running_min", "running_max", "scale", "zero_point")
ARGUMENTS = (
    f"x, observer_on, fake_quant_on, {', '.join(STATE)}, "
    "constant, quant_min, quant_max, 0, per_row, symmetric"
)


def sample(draw: Draw, ndim: int = 4, fresh: bool = False, low: float = -3.0, **changed: Any) -> Arguments:
    """The state is of a narrower range than the input's, or ``fresh``, as before the first batch."""
    options = {
        "quant_min": 0,
        "quant_max": 255,
        "constant": 0.25,
        "per_row": False,
        "symmetric": False,
        **changed,
    }
    size = draw.qparams.magnitude
    x = draw.floats(draw.shape(ndim), low * size, 5 * size)
    rows = x.shape[:1] if options["per_row"] else (1,)
    switches = {
        name: Tensor(np.array([options.pop(name, 1)]), "int64") for name in ("observer_on", "fake_quant_on")
    }
    state = {
        "running_min": Tensor(np.full(rows, np.inf)) if fresh else draw.floats(rows, -2 * size, -size),
        "running_max": Tensor(np.full(rows, -np.inf)) if fresh else draw.floats(rows, size, 3 * size),
        "scale": Tensor(np.ones(rows)),
        "zero_point": Tensor(np.zeros(rows), "int32"),
    }
    return {"x": x, "grad": draw.floats(x.shape), **switches, **state, **options}


def observed(given: Arguments) -> list[Array]:
    """The running minimum and maximum after this batch."""
    running = [given["running_min"].real, given["running_max"].real]
    if not given["observer_on"].values.item():
        return running
    rows = observers.by_channel(given["x"].real, 0 if given["per_row"] else None)
    latest = rows.min(1), rows.max(1)
    return [
        fake_quantize.moving_average(*each, given["constant"]) for each in zip(running, latest, strict=True)
    ]


def expected_state(given: Arguments, got: list[Tensor]) -> list[Close | Tensor]:
    """The qparams follow from the range that the kernel found, and are left alone when they are not used."""
    # The average is old + constant * (new - old), so it rounds at the size of the old value too.
    old = np.nan_to_num([given["running_min"].real, given["running_max"].real], posinf=0, neginf=0)
    error = float32_error(np.abs(given["x"].real).max() + np.abs([*old, *observed(given)]).max(), 8)
    extremes: list[Close | Tensor] = [Close(extreme, error) for extreme in observed(given)]
    if not given["fake_quant_on"].values.item():
        return [*extremes, given["scale"], given["zero_point"]]
    ranges = zip(got[0].real, got[1].real, strict=True)
    bounds = given["quant_min"], given["quant_max"]
    scale, zero_point = np.array([qparams.dynamic(*each, *bounds, given["symmetric"]) for each in ranges]).T
    return [*extremes, Close(scale, float32_error(scale)), Close(zero_point, ROUNDING, "int32")]


def expected_output(given: Arguments, scale: Tensor, zero_point: Tensor) -> tuple[Close, Array, Array]:
    """The output, where it does not saturate, and where a near tie leaves both open."""
    x, axis = given["x"], 0 if given["per_row"] else None
    if not given["fake_quant_on"].values.item():
        return Close(x.real, 0.0), np.ones(x.shape, bool), np.zeros(x.shape, bool)
    output, inside = forward(x, scale, zero_point, given["quant_min"], given["quant_max"], axis)
    step = shaped(scale, axis, x)
    unsure = near_tie(x.real / step)
    return Close(output.real, output.error + unsure * step), inside.values, unsure


def reference(**given: Any) -> Depending:
    def expect(got: list[Tensor]) -> list[Close | Tensor]:
        output, inside, unsure = expected_output(given, *got[-2:])
        grad = given["grad"].real
        return [output, Close(grad * inside, np.abs(grad) * unsure), *expected_state(given, got[2:])]

    return Depending(expect)


NAME = "aten::fused_moving_avg_obs_fake_quant"
MODES: list[Arguments] = [
    {},
    {"fresh": True},
    {"fresh": True, "low": 1.0},
    {"symmetric": True, "quant_min": -128, "quant_max": 127},
    {"symmetric": True},
    {"quant_max": 15},
    {"constant": 1.0},
    {"observer_on": 0},
    {"fake_quant_on": 0},
    {"ndim": 2},
]

OPERATORS = [
    Operator(
        name=NAME,
        call=f"{differentiated(NAME, ARGUMENTS, 'x')}, {', '.join(STATE)}",
        sample=sample,
        reference=reference,
        dtypes=("float32",),
        variants=[{**mode, "per_row": per_row} for mode in MODES for per_row in (False, True)],
        invalid={"bounds reversed": {"quant_min": 255, "quant_max": 0}},
        writes=STATE,
        without=("empty", *RANGES_ONLY),
    ),
]
