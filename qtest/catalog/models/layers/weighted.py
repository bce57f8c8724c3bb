"""Linear layers and convolutions: as modules, as functions, and with what fuses into them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.graph.cases import NOT_EAGER, SHAPES, ModelCase, Net, chain, layer_of_rank

_NOT_QAT = {"eager_qat": None, "fx_qat": None}
"""QAT refuses, with a clear error, to fuse these batch norms."""

_NO_OUTPUT_PADDING = {"onednn": "only supports zero output_padding"}


def _functional(
    name: str, kernel: str, function: Callable[..., Any], weight: tuple[int, ...], **details: Any
) -> ModelCase:
    """`function(x, weight, bias)`. Transposed convolutions keep their 4 channels, and the rest make 6."""

    def build() -> nn.Module:
        bias = torch.randn(4 if "transpose" in kernel else 6)
        return Net(lambda m, x: function(x, m.weight, m.bias), weight=torch.randn(weight) * 0.3, bias=bias)

    except_in = {**NOT_EAGER, **details.pop("except_in", {})}
    return ModelCase(name, build, SHAPES[len(weight) - 2], kernel, except_in, **details)


def _linears() -> Iterator[ModelCase]:
    linear, norm = partial(nn.Linear, 4, 6), partial(nn.BatchNorm1d, 6, eps=0.3)
    yield chain("linear", 0, "linear", linear)
    yield chain("linear_no_bias", 0, "linear", partial(linear, bias=False))
    yield chain("linear_relu", 0, "linear_relu", linear, nn.ReLU)
    yield chain("linear_bn", 0, "linear", linear, norm, except_in={"script": "linear batch_norm"})
    yield _functional("f_linear", "linear", F.linear, (6, 4))
    yield _functional("f_linear_bias_keyword", "linear", lambda x, w, b: F.linear(x, w, bias=b), (6, 4))
    yield _functional("f_linear_relu", "linear_relu", lambda *args: F.relu(F.linear(*args)), (6, 4))


def _convolutions(rank: int) -> Iterator[ModelCase]:
    name, fused = f"conv{rank}d", f"conv{rank}d_relu"
    conv = layer_of_rank("Conv", rank, 4, 6, 2, stride=2, padding=1, dilation=3, groups=2)
    norm = layer_of_rank("BatchNorm", rank, 6, eps=0.3)
    unfolded = {"except_in": {"script": f"{name} batch_norm"}} if rank == 1 else {}
    yield chain(name, rank, name, conv)
    yield chain(fused, rank, fused, conv, nn.ReLU)
    yield chain(f"{name}_bn", rank, name, partial(conv, bias=False), norm, **unfolded)
    yield chain(f"{name}_bn_relu", rank, fused, conv, norm, nn.ReLU, **unfolded)
    if rank < 3:  # The quantized Conv3d refuses reflection.
        reflecting = layer_of_rank("Conv", rank, 4, 6, 3, padding=(1, 2)[:rank], padding_mode="reflect")
        yield chain(f"{name}_reflect", rank, name, reflecting)
        yield chain(f"{name}_reflect_relu", rank, fused, reflecting, nn.ReLU)

    def call(*tensors: Any) -> Any:
        return getattr(F, name)(*tensors, (2,) * rank, (1,) * rank, (3,) * rank, 2)

    weight = (6, 2) + (2,) * rank
    yield _functional(f"f_{name}", name, call, weight)
    yield _functional(
        f"f_{fused}", fused, lambda *args: F.relu(call(*args)), weight, except_in={"script": name}
    )


def _transposed_convolutions(rank: int) -> Iterator[ModelCase]:
    name = f"conv_transpose{rank}d"
    conv = layer_of_rank("ConvTranspose", rank, 4, 4, 2, stride=2, padding=2, dilation=3)
    norm = layer_of_rank("BatchNorm", rank, 4, eps=0.3)
    scripted = {"script": None} if rank == 3 else {}  # TorchScript has no pattern for the third rank.
    unfolded = {**_NOT_QAT, "script": f"{name} batch_norm", **scripted}
    refused = {"qnnpack": "QNNPACK only supports Conv2d now"} if rank == 3 else {}
    padded = partial(conv, output_padding=1, bias=False)
    yield chain(name, rank, name, partial(conv, groups=2), except_in=scripted, refused=refused)
    yield chain(
        f"{name}_output_padding", rank, name, padded, except_in=scripted, refused=refused | _NO_OUTPUT_PADDING
    )
    yield chain(f"{name}_bn", rank, name, conv, norm, except_in=unfolded, refused=refused)

    def call(*tensors: Any) -> Any:
        return getattr(F, name)(*tensors, (2,) * rank, (1,) * rank, (0,) * rank, 2, (3,) * rank)

    yield _functional(f"f_{name}", name, call, (4, 2) + (2,) * rank, except_in=scripted)


def _other_convolutions() -> Iterator[ModelCase]:
    conv = partial(nn.Conv2d, 4, 6, 3)
    plain_norm = partial(nn.BatchNorm2d, 6, affine=False)
    grouped = partial(nn.ConvTranspose2d, 4, 4, 2, groups=2), partial(nn.BatchNorm2d, 4)
    unfolded = {**_NOT_QAT, "script": "conv_transpose2d batch_norm"}
    yield chain("conv2d_same", 2, "conv2d", partial(conv, padding="same"), except_in={"script_traced": None})
    yield chain("conv2d_depthwise", 2, "conv2d", partial(nn.Conv2d, 4, 4, 3, padding=1, groups=4))
    yield chain("conv2d_bn_not_affine", 2, "conv2d", conv, plain_norm, except_in=_NOT_QAT)
    yield chain("conv_transpose2d_grouped_bn", 2, "conv_transpose2d", *grouped, except_in=unfolded)


def _other_spellings() -> Iterator[ModelCase]:
    def integers(x: Any, weight: Any, bias: Any) -> Any:
        return F.conv1d(x, weight, bias, 2, 1, 3, 1)

    def transposed_integers(x: Any, weight: Any, bias: Any) -> Any:
        return F.conv_transpose1d(x, weight, bias, 2, 4, 1, 1, 3)

    def keywords(x: Any, weight: Any, bias: Any) -> Any:
        return F.conv2d(x, weight, bias, stride=(2, 1), padding=(0, 1), dilation=(1, 2), groups=2)

    def defaults(x: Any, weight: Any, bias: Any) -> Any:
        return F.conv2d(x, weight, bias, stride=(2, 1))

    def transposed_relu(x: Any, weight: Any, bias: Any) -> Any:
        return F.relu(F.conv_transpose2d(x, weight, bias, (1, 1), (0, 0), (0, 0), 1, (1, 1)))

    yield _functional("f_conv1d_ints", "conv1d", integers, (6, 4, 2))
    yield _functional(
        "f_conv_transpose1d_ints",
        "conv_transpose1d",
        transposed_integers,
        (4, 4, 2),
        refused=_NO_OUTPUT_PADDING,
    )
    yield _functional("f_conv2d_keywords", "conv2d", keywords, (6, 2, 3, 3))
    yield _functional("f_conv2d_defaults", "conv2d", defaults, (6, 4, 3, 3))
    yield _functional("f_conv_transpose2d_relu", "conv_transpose2d", transposed_relu, (4, 4, 2, 2))


WEIGHTED: tuple[ModelCase, ...] = (
    *_linears(),
    *(case for rank in (1, 2, 3) for case in (*_convolutions(rank), *_transposed_convolutions(rank))),
    *_other_convolutions(),
    *_other_spellings(),
)
