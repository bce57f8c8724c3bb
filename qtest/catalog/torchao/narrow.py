"""Every code and every rounding boundary of the narrow formats, on the bits that are stored."""

from dataclasses import replace

import numpy as np

from qtest.catalog.torchao.builders.records import MX_FORMATS, PRIMITIVES, lines, record
from qtest.catalog.torchao.casts import MX_ELEMENTS
from qtest.operators import Arguments, Array, Draw, Operator, Tensor
from qtest.operators.layouts import UNUSUAL_LAYOUTS
from qtest.reference.float_schemes import E2M1, E4M3, NF4_LEVELS
from qtest.reference.floats import FLOAT32, FLOATS, Float

UNPACKED = "torch.stack([bits & 15, bits >> 4], -1).flatten(-2)"


def landmarks(levels: Array, margin: float = 0.0) -> Array:
    """The levels, and the nearest float32 numbers on either side of each boundary between them.

    A format that settles ties gets the boundaries too. One that leaves them open gives a ``margin``.
    """
    boundaries = (levels[1:] + levels[:-1]) / 2
    gap = margin or FLOAT32.spacing(boundaries)
    return FLOAT32.cast(
        np.concatenate([levels, boundaries - gap, boundaries + gap, [] if margin else boundaries])
    )


def both_signs(element: Float) -> Array:
    positive = landmarks(element.magnitudes())
    return np.concatenate([positive, -positive[1:]])


def led_by(leaders: Array, values: Array, group: int) -> Array:
    """One row for each value and leader: the leader, which decides the scale, the value, and zeros."""
    rows = np.zeros((len(leaders), len(values), group))
    rows[..., 0], rows[..., 1] = leaders[:, None], values
    return rows


def patterns(element: Float, values: Array) -> Array:
    """The bits of the nearest numbers."""
    magnitudes = element.magnitudes()
    sign_bit = 1 << (len(magnitudes) - 1).bit_length()
    return np.asarray(np.searchsorted(magnitudes, np.abs(element.saturate(values))) + sign_bit * (values < 0))


def exhaustive(name: str, call: str, x: Array, expected: Arguments) -> Operator:
    def sample(draw: Draw) -> Arguments:
        return {"x": Tensor(x.astype(np.float32))}

    made = record(f"{name}.every_code", call, sample, lambda x: expected, dtypes=("float32",))
    return replace(made, without=UNUSUAL_LAYOUTS, also=())


def float8(element: str) -> Operator:
    held = FLOATS[element]
    x = np.concatenate([both_signs(held), [2 * held.largest, -np.inf]])
    call = lines(
        PRIMITIVES,
        f"codes = P._quantize_affine_float8(x / 4, torch.tensor([0.25]), torch.{element})",
        "{'values': P._dequantize_affine_float8(codes, torch.ones(1))}",
    )
    return exhaustive(element, call, x, {"values": Tensor(held.saturate(x))})


def microscaling(element: str) -> Operator:
    held, exponents = FLOATS[element], np.array([-100, 0, 3, 100])
    rows = led_by(np.array([held.largest]), both_signs(held), 2)[0]
    scales = 2.0 ** exponents[:, None, None]
    call = lines(
        MX_FORMATS,
        f"cast = mx_tensor.MXTensor.to_mx(x, {MX_ELEMENTS[element]}, 2)",
        "bits = cast.qdata.view(torch.uint8)",
        f"codes = {UNPACKED if held is E2M1 else 'bits'}",
        "{'codes': codes, 'scales': cast.scale.view(torch.uint8), 'values': cast.dequantize()}",
    )
    expected = {
        "codes": Tensor(np.stack([patterns(held, rows)] * len(scales)), "uint8"),
        "scales": Tensor(
            np.broadcast_to(exponents[:, None, None] + 127, (len(scales), len(rows), 1)), "uint8"
        ),
        "values": Tensor(held.saturate(rows) * scales),
    }
    return exhaustive(f"MXTensor.{element}", call, rows * scales, expected)


def nvfp4_elements() -> Operator:
    rows = led_by(np.array([E2M1.largest]), both_signs(E2M1), 16)[0]
    call = lines(MX_FORMATS, "bits = nvfp4_tensor.NVFP4Tensor.to_nvfp4(x).qdata", f"{{'codes': {UNPACKED}}}")
    return exhaustive(
        "NVFP4Tensor.elements", call, rows / 4, {"codes": Tensor(patterns(E2M1, rows), "uint8")}
    )


def nvfp4_scales() -> Operator:
    """Six times a boundary is exact, and six times its neighbour is not, so those stand further off."""
    levels = E4M3.magnitudes()
    wanted = np.concatenate([landmarks(levels, 2.0**-12), (levels[1:] + levels[:-1]) / 2, [1000.0]])
    call = lines(MX_FORMATS, "{'scales': nvfp4_tensor.NVFP4Tensor.to_nvfp4(x).scale.float()}")
    scales = E4M3.saturate(np.maximum(wanted, E4M3.smallest_normal))[:, None]
    x = led_by(E2M1.largest * wanted, np.zeros(1), 16)[:, 0]
    return exhaustive("NVFP4Tensor.scales", call, x, {"scales": Tensor(scales)})


def nf4() -> Operator:
    rows = led_by(np.ones(1), landmarks(NF4_LEVELS, 1e-6), 2)[0]
    codes = np.abs(rows[..., None] - NF4_LEVELS).argmin(-1)
    call = lines("cast = Q.to_nf4(x, 2, 1)", "{'pairs': cast.quantized_data, 'values': cast.to(x.dtype)}")
    expected = {"pairs": Tensor(codes @ [16, 1], "uint8"), "values": Tensor(FLOAT32.cast(NF4_LEVELS[codes]))}
    return exhaustive("NF4Tensor", call, rows, expected)


def swizzled_scales() -> Operator:
    """What the GPU's kernels read: tiles of 128 rows by 4 columns, with rows 32 apart side by side."""
    row, column = np.indices((130, 6))
    x, places = 1.0 + 6 * row + column, np.zeros(256 * 8)
    places[(row // 128 * 2 + column // 4) * 512 + row % 32 * 16 + row % 128 // 32 * 4 + column % 4] = x
    call = lines(
        "from torchao.prototype.mx_formats.utils import from_blocked, to_blocked",
        "{'blocked': to_blocked(x), 'restored': from_blocked(to_blocked(x), *x.shape)}",
    )
    return exhaustive("to_blocked", call, x, {"blocked": Tensor(places), "restored": Tensor(x)})


OPERATORS = [
    *(float8(name) for name in FLOATS if name.startswith("float8")),
    *map(microscaling, MX_ELEMENTS),
    nvfp4_elements(),
    nvfp4_scales(),
    nf4(),
    swizzled_scales(),
]
