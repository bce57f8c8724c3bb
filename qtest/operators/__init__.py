"""Operators as records, and the tests that every record gains. See docs/operators.md."""

from qtest.defects import Limit
from qtest.operators.draw import Draw, float32
from qtest.operators.expected import FLOAT32_EPSILON, ROUNDING, Anything, Close, Depending, Refused, Rounded
from qtest.operators.layouts import UNUSUAL_LAYOUTS
from qtest.operators.record import Arguments, Case, Operator
from qtest.operators.tensors import Array, Quantized, Source, Tensor

__all__ = [
    "FLOAT32_EPSILON",
    "ROUNDING",
    "UNUSUAL_LAYOUTS",
    "Anything",
    "Arguments",
    "Array",
    "Case",
    "Close",
    "Depending",
    "Draw",
    "Limit",
    "Operator",
    "Quantized",
    "Refused",
    "Rounded",
    "Source",
    "Tensor",
    "float32",
]
