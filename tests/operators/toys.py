"""A small right operator, for tests to spoil in one way each."""

from dataclasses import replace

from qtest.operators import Operator, Rounded
from qtest.operators.axes import Axes
from qtest.operators.judge import Judge, Kernels

RIGHT = "torch.quantize_per_tensor(x.dequantize() * gain, scale, zero_point, x.dtype)"


def sample(draw, gain=1.5):
    x = draw.quantized(draw.shape(4))
    scale, zero_point = draw.output_qparams(x.real * gain)
    return {"x": x, "gain": gain, "scale": scale, "zero_point": zero_point}


GAIN = Operator(
    name="toy::gain",
    call=RIGHT,
    sample=sample,
    reference=lambda x, gain, scale, zero_point: Rounded(x.real * gain, scale, zero_point, x.dtype),
    variants=[{"gain": -2.0}],
    dtypes=("quint8", "qint8"),
    without=("overflowing",),
)


def spoiled(condition, statement="gain += 0.5", **fields):
    """The operator with a statement that runs before it under a condition."""
    return replace(GAIN, call=f"if {condition}:\n    {statement}\n{RIGHT}", **fields)


def verdict_of(operator, axis="values"):
    with Kernels() as kernels:
        cases = getattr(Axes(operator, seed=0), axis)()
        return Judge(operator, kernels).judge(cases)


def failed(operator, axis="values"):
    return {fault.case.name for fault in verdict_of(operator, axis).faults}
