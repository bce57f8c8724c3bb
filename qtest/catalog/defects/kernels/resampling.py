"""Known defects of upsampling."""

from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional

from qtest.catalog.defects.kernels.predictions import (
    unchecked_where,
    written_channels_last,
)
from qtest.defects import ENGINES, Raises, Wrong, defect
from qtest.defects.tensors import assert_equal, assert_holds, counting, quint8
from qtest.operators import Case, Quantized, Rounded
from qtest.reference import resampling


def _has_one_pixel(case: Case) -> bool:
    """A volume without a batch meets `adaptive_pool3d_takes_volume_for_batch` instead."""
    x, rank = case["x"], len(case["size"])
    return set(x.shape[-rank:]) == {1} and (rank, x.ndim) != (3, 4)


@defect(
    op="aten::upsample_nearest2d and 3d, upsample_bilinear2d, adaptive_avg_pool2d and 3d",
    backends=ENGINES,
    condition="The input is of one pixel, as after global pooling, and has several channels.",
    symptom=Wrong(amend=written_channels_last),
    workaround="Use `expand` to repeat the pixel.",
    operators=("aten::*upsample_*", "aten::*adaptive_avg_pool*"),
    when=_has_one_pixel,
)
def upsample_single_pixel(trigger: bool, workaround: bool = False) -> None:
    """Enlarging a single pixel mixes up the channels."""
    image = quint8([[[[1] * (1 if trigger else 2)], [[2] * (1 if trigger else 2)]]])
    enlarged = image.expand(1, 2, 1, 4) if workaround else functional.interpolate(image, (1, 4))
    assert_holds(enlarged, [1, 1, 1, 1, 2, 2, 2, 2])


@defect(
    op="aten::upsample_nearest3d",
    backends=ENGINES,
    condition="The batch is empty.",
    symptom=Raises("Non-empty 5D data tensor expected"),
    workaround="Dequantize an empty batch, and use the float operator.",
    operators=("aten::*upsample_nearest*3d",),
    when=lambda case: not case["x"].values.size,
)
def upsample3d_empty_batch(trigger: bool, workaround: bool = False) -> None:
    """upsample_nearest3d refuses an empty batch, which the float and the 2-D kernels take."""
    volume = quint8(torch.ones(0 if trigger else 1, 1, 1, 1, 2))
    enlarged = functional.interpolate(volume.dequantize() if workaround else volume, scale_factor=2)
    assert_equal(enlarged.shape[2:], (2, 2, 4))


def _right_in_first_image(expected: Rounded | Quantized, case: Case) -> Rounded:
    """The rest of the batch is uninitialized memory."""
    if isinstance(expected, Quantized):
        expected = Rounded(expected.real, expected.scale, expected.zero_point, expected.dtype)
    return unchecked_where(np.indices(expected.real.shape)[0], expected)


@defect(
    op="aten::upsample_nearest3d",
    backends=ENGINES,
    condition="The input is channels-last with a batch above 1, and the output has the same size.",
    symptom=Wrong(amend=_right_in_first_image),
    workaround="Call `.contiguous()` on the input.",
    control_is_workaround=True,
    operators=("aten::*upsample_nearest*3d",),
    when=lambda case: case["x"].is_channels_last and tuple(case["size"]) == case["x"].shape[2:],
)
def upsample3d_same_size(trigger: bool) -> None:
    """upsample_nearest3d copies the first volume of the batch only."""
    form = torch.channels_last_3d if trigger else torch.contiguous_format
    volumes = quint8(counting(4, 2, 2, 2, 2)).contiguous(memory_format=form)
    assert_holds(functional.interpolate(volumes, (2, 2, 2)), list(range(64)))


def _resampled(expected: Rounded, case: Case) -> Rounded:
    return replace(expected, real=resampling.bilinear(case["x"].real, case["size"], False, case["scales"]))


@defect(
    op="aten::upsample_bilinear2d",
    backends=ENGINES,
    condition="The input is channels-last, and scale factors are passed that leave its size as it is.",
    symptom=Wrong(amend=_resampled),
    workaround="Pass the size instead of the factors.",
    operators=("aten::upsample_bilinear2d",),
    when=lambda case: case["x"].is_channels_last and tuple(case["size"]) == case["x"].shape[2:],
)
def bilinear_same_size_depends_on_layout(trigger: bool, workaround: bool = False) -> None:
    """upsample_bilinear2d resamples an image that it copies in any other layout, as the float kernel does."""
    form = torch.channels_last if trigger else torch.contiguous_format
    image = quint8(counting(1, 2, 1, 2) * 50).contiguous(memory_format=form)
    size, factor = ((1, 2), None) if workaround else (None, 1.4)
    assert_holds(functional.interpolate(image, size, factor, mode="bilinear"), [0, 50, 100, 150])
