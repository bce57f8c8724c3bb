"""A linear layer in training: its output, and the gradients of its input, weight and bias."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from qtest.catalog.torchao.builders.recipes import layer_sample
from qtest.catalog.torchao.builders.records import LAYER, lines, record
from qtest.catalog.torchao.builders.samples import floats
from qtest.operators import Arguments, Draw, Operator, Tensor
from qtest.reference.estimates import Estimate, linear

STEP = """\
output = model(x.requires_grad_())
output.backward(gradient)
results = {"output": output, "x": x.grad, "weight": model[0].weight.grad}
results["bias"] = None if bias is None else model[0].bias.grad"""
VARIANTS: list[Arguments] = [
    {"bias": False},
    {"rank": 3},
    {"fill": "zero_row"},
    {"fill": "positive"},
    {"weight_fill": "zero_row"},
    {"gradient_size": 2.0**-10},
]


def rows(tensor: Tensor) -> Any:
    """The values as a matrix, with all but the last dimension joined."""
    return tensor.real.reshape(-1, tensor.shape[-1])


def bias_gradient(gradient: Tensor) -> Estimate:
    tokens = rows(gradient)
    return linear(Estimate.exactly(np.ones(len(tokens))), Estimate.exactly(tokens.T), None, gradient.dtype)


def training_record(
    name: str,
    prepare: str,
    reference: Callable[..., Arguments],
    multiples: tuple[int, int],
    dtypes: Sequence[str],
    afterwards: str = "",
    bias: bool = True,
) -> Operator:
    """``prepare`` readies ``model`` for one step. ``afterwards`` may add to the step's ``results``."""

    def sample(draw: Draw, gradient_size: float = 1.0, **options: Any) -> Arguments:
        given: dict[str, Any] = layer_sample(draw, multiples, **{"bias": bias, **options})
        shape = (*given["x"].shape[:-1], given["weight"].shape[0])
        return {**given, "gradient": floats(draw, shape, size=gradient_size)}

    made = record(
        name, lines(LAYER, prepare, STEP, afterwards, "results"), sample, reference, VARIANTS, dtypes
    )
    return replace(made, without=("empty", "one_channel", "one_row", "below_vector", "offset"), also=())
