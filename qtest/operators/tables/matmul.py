"""The product of two quantized activations."""

from qtest.operators import Arguments, Draw, Operator, Quantized, Rounded, Tensor


def sample(draw: Draw, columns: int = 11, ndim: int = 3, broadcast: bool = False) -> Arguments:
    a = draw.quantized(draw.shape(ndim))
    b = draw.quantized((*(() if broadcast else a.shape[:-2]), a.shape[-1], columns))
    scale, zero_point = draw.output_qparams(a.real @ b.real)
    return {"a": a, "b": b, "scale": scale, "zero_point": zero_point}


def reference(a: Quantized, b: Quantized, scale: float, zero_point: int) -> Rounded:
    return Rounded(a.real @ b.real, scale, zero_point, a.dtype)


OPERATORS = [
    Operator(
        name="quantized::matmul",
        call="torch.ops.quantized.matmul(a, b, scale, zero_point)",
        sample=sample,
        reference=reference,
        dtypes=("quint8", "qint8"),
        variants=[{"ndim": 2}, {"ndim": 4}, {"columns": 1}, {"columns": 67}, {"broadcast": True}],
        invalid={
            "inner sizes differ": lambda good: {"b": good["a"]},
            "float operand": lambda good: {"b": Tensor(good["b"].real)},
        },
    )
]
