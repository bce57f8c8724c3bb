"""Known defects of pooling."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from qtest.catalog.defects.kernels import in_models
from qtest.catalog.defects.kernels.predictions import (
    each_result,
    is_quint8,
    rearranged,
)
from qtest.defects import ENGINES, Accepts, Raises, Wrong, defect
from qtest.defects.tensors import assert_holds, counting, quint8
from qtest.operators import Case, Depending, Tensor
from qtest.operators.compare import compare
from qtest.operators.layouts import written_as_dense

MAX_POOLS = ("*max_pool[12]d",)


def _has_no_batch(case: Case) -> bool:
    return bool(case["x"].ndim == len(case["kernel"]) + 1)


@defect(
    op="aten::max_pool2d, aten::avg_pool2d",
    backends=("qnnpack",),
    condition="The window is of one element.",
    symptom=Raises("failed to create QNNPACK (MaxPool|Average Pooling) operator"),
    workaround="Slice the input with the stride instead.",
    operators=(*MAX_POOLS, "aten::avg_pool2d"),
    when=lambda case: is_quint8(case) and math.prod(case["kernel"]) == 1,
)
def qnnpack_rejects_valid_input(trigger: bool, workaround: bool = False) -> None:
    """Pooling fails an internal assertion on a window of one element."""
    image = quint8([[[[1, 1], [1, 1]]]])
    assert_holds(
        image[..., ::2, ::2] if workaround else functional.max_pool2d(image, 1 if trigger else 2, 2), [1]
    )


@defect(
    op="aten::max_pool2d, aten::avg_pool2d",
    backends=("qnnpack",),
    condition="The input has no batch dimension.",
    symptom=Raises("Expected input to be 4-dimensional"),
    workaround="Add a batch of one.",
    control_is_workaround=True,
    operators=(*MAX_POOLS, "aten::avg_pool2d"),
    when=lambda case: is_quint8(case) and _has_no_batch(case),
)
def qnnpack_pool_needs_batch(trigger: bool) -> None:
    """Pooling refuses a single image, which the other engines take."""
    image = quint8(counting(1, 2, 2))
    assert_holds(functional.max_pool2d(image if trigger else image[None], 2), [3])


@defect(
    op="aten::avg_pool3d, aten::max_pool3d, quantized::max_pool2d of uint8",
    backends=ENGINES,
    condition="The input has no batch dimension.",
    symptom=Raises("required rank . tensor to use channels_last|Expecting the input tensor of rank 5"),
    workaround="Add a batch of one.",
    control_is_workaround=True,
    operators=("aten::avg_pool3d", "aten::quantized_max_pool3d", "quantized::max_pool2d.plain"),
    when=_has_no_batch,
)
def pool3d_needs_batch(trigger: bool) -> None:
    """Pooling refuses a single volume, which the float kernels take."""
    volume = quint8(torch.full((1, 2, 2, 2), 3))
    assert_holds(functional.avg_pool3d(volume if trigger else volume[None], 2), [3])


@defect(
    op="aten::avg_pool2d",
    backends=("qnnpack",),
    condition="count_include_pad is False or divisor_override is given, and ceil_mode is off.",
    symptom=(Wrong(as_if=lambda case: {"count_include_pad": True, "divisor_override": None}), Accepts()),
    workaround="Pass ceil_mode=True where that gives the same size; it selects the generic kernel.",
    control_is_workaround=True,
    operators=("aten::avg_pool2d",),
    when=lambda case: (
        is_quint8(case)
        and not case["ceil_mode"]
        and (case["divisor_override"] is not None or not case["count_include_pad"])
    ),
    models=in_models.AVG_POOL_IGNORES_OPTIONS,
)
def qnnpack_avg_pool_options(trigger: bool) -> None:
    """avg_pool2d ignores count_include_pad and divisor_override."""
    image = quint8(torch.full((1, 1, 2, 2), 40))
    assert_holds(functional.avg_pool2d(image, 2, ceil_mode=not trigger, divisor_override=2), [80])


def _padded_with_edges(case: Case) -> dict[str, Any]:
    margins = [(0, 0), (0, 0), *((each, each) for each in case["padding"])]
    padded = rearranged(case["x"], lambda values: np.pad(values, margins, mode="edge"))
    return {"x": padded, "padding": [0] * len(case["padding"])}


@defect(
    op="aten::max_pool2d",
    backends=("qnnpack",),
    condition="A dimension has both padding and dilation, and ceil_mode is off.",
    symptom=Wrong(as_if=_padded_with_edges),
    workaround="Pad the input with its lowest value first.",
    operators=MAX_POOLS,
    when=lambda case: is_quint8(case) and max(case["dilation"]) > 1 and not case["ceil_mode"],
)
def qnnpack_max_pool_dilated_padding(trigger: bool, workaround: bool = False) -> None:
    """max_pool pads with the edge's values, which a dilated window should step over."""
    row, padding = (quint8([[[0, 9, 1, 2, 3, 0]]]), 0) if workaround else (quint8([[[9, 1, 2, 3]]]), 1)
    assert_holds(functional.max_pool1d(row, 2, 1, padding, 2, ceil_mode=not trigger), [1, 9, 3, 2])


@each_result
def _written_with_channels_innermost(expected: Any, case: Case) -> Any:
    """The channels that fill whole vectors are read with a wrong stride as well."""
    channels = np.indices(expected.real.shape)[0]
    expected = replace(expected, error=np.where(channels < len(channels) // 8 * 8, np.inf, expected.error))

    def written_into(layout: str) -> Any:
        target = Tensor(channels, layout=layout)
        return rearranged(expected, lambda values: written_as_dense(np.moveaxis(values, 0, -1), target, 0))

    # An input that is dense in both orders may give a result in either.
    usual, other = written_into("channels_last"), written_into("contiguous")
    return Depending(lambda got: other if compare(got, usual) else usual)


@defect(
    op="aten::adaptive_avg_pool3d",
    backends=ENGINES,
    condition="The input has no batch dimension, and is dense in the order of `torch.channels_last`.",
    symptom=Wrong(amend=_written_with_channels_innermost),
    workaround="Add a batch of one.",
    control_is_workaround=True,
    operators=("aten::*adaptive_avg_pool3d*",),
    when=lambda case: case["x"].ndim == 4 and case["x"].is_channels_last,
)
def adaptive_pool3d_takes_volume_for_batch(trigger: bool) -> None:
    """adaptive_avg_pool3d reads and writes a single volume in the wrong order."""
    volume = quint8(counting(2, 2, 2, 2)).contiguous(memory_format=torch.channels_last)
    assert_holds(functional.adaptive_avg_pool3d(volume if trigger else volume[None], 2), list(range(16)))
