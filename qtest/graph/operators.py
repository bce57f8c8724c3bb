"""One operator per case, at arguments other than its defaults, so that a pass which drops one shows.

An operator without weights comes after a convolution, as it does in real models. It then gets a
quantized, channels-last input in every flow.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.graph.cases import ModelCase, Net

CONVS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
TRANSPOSED: dict[int, Any] = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}
BATCH_NORMS: dict[int, Any] = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}
INSTANCE_NORMS: dict[int, Any] = {1: nn.InstanceNorm1d, 2: nn.InstanceNorm2d, 3: nn.InstanceNorm3d}
SHAPES: dict[int, tuple[int, ...]] = {0: (8, 4), 1: (3, 4, 11), 2: (2, 4, 6, 8), 3: (2, 4, 4, 6, 5)}
"""Inputs by number of spatial dimensions. All have 4 channels, and every first layer makes 6 of them."""

NOT_EAGER = {"eager": None}
"""For functions that eager mode would have to be given as modules."""

NOT_QAT = {"eager_qat": None, "fx_qat": None}
"""For batch norms that QAT refuses to fuse, with a clear error."""

Factory = Callable[[], nn.Module]
Function = Callable[[Any], Any]


def chain(name: str, rank: int, kernels: str, *layers: Factory, **details: Any) -> ModelCase:
    """A case of layers in sequence, on an input with `rank` spatial dimensions."""
    return ModelCase(
        name, lambda: nn.Sequential(*(make() for make in layers)), SHAPES[rank], kernels, **details
    )


def _after_conv(name: str, kernel: str, layer: Factory, rank: int = 2, **details: Any) -> ModelCase:
    def behind_stem(kernels: str | None) -> str | None:
        return None if kernels is None else f"conv{rank}d {kernels}"

    except_in = {flow: behind_stem(kernels) for flow, kernels in details.pop("except_in", {}).items()}
    stem = partial(CONVS[rank], 4, 6, 1)
    return chain(
        name, rank, f"conv{rank}d {kernel}", stem, layer, except_in=except_in, **{"steps": 2, **details}
    )


def _function(name: str, kernel: str, function: Function, rank: int = 2, **details: Any) -> ModelCase:
    return _after_conv(name, kernel, lambda: Net(lambda _, x: function(x)), rank, **details)


def _with_weights(
    name: str, rank: int, kernel: str, function: Callable[..., Any], weight: tuple[int, ...], **details: Any
) -> ModelCase:
    def build() -> nn.Module:
        return Net(lambda m, x: function(x, m.w, m.b), w=torch.randn(weight) * 0.3, b=torch.randn(6))

    except_in = {**NOT_EAGER, **details.pop("except_in", {})}
    return ModelCase(name, build, SHAPES[rank], kernel, except_in, **details)


def _binary(name: str, kernel: str, function: Callable[[Any, Any], Any], **details: Any) -> ModelCase:
    def build() -> nn.Module:
        return Net(lambda m, x: function(m.a(x), m.b(x)), a=nn.Conv2d(4, 6, 1), b=nn.Conv2d(4, 6, 1))

    def behind_stems(kernels: str | None) -> str | None:
        return None if kernels is None else f"conv2d conv2d {kernels}"

    except_in = {flow: behind_stems(kernels) for flow, kernels in details.pop("except_in", {}).items()}
    return ModelCase(name, build, SHAPES[2], f"conv2d conv2d {kernel}", except_in, **{"steps": 2, **details})


def _linears() -> Iterator[ModelCase]:
    linear = partial(nn.Linear, 4, 6)
    yield chain("linear", 0, "linear", linear)
    yield chain("linear_no_bias", 0, "linear", partial(linear, bias=False))
    yield chain("linear_relu", 0, "linear_relu", linear, nn.ReLU)
    yield chain("linear_bn", 0, "linear", linear, partial(nn.BatchNorm1d, 6, eps=0.3))
    yield _with_weights("f_linear", 0, "linear", F.linear, (6, 4))
    yield _with_weights("f_linear_bias_keyword", 0, "linear", lambda x, w, b: F.linear(x, w, bias=b), (6, 4))
    yield _with_weights("f_linear_relu", 0, "linear_relu", lambda x, w, b: F.relu(F.linear(x, w, b)), (6, 4))


def _convolutions(rank: int) -> Iterator[ModelCase]:
    name = f"conv{rank}d"
    conv = partial(CONVS[rank], 4, 6, 2, stride=2, padding=1, dilation=3, groups=2)
    norm = partial(BATCH_NORMS[rank], 6, eps=0.3)
    yield chain(name, rank, name, conv)
    yield chain(f"{name}_relu", rank, f"{name}_relu", conv, nn.ReLU)
    yield chain(f"{name}_bn", rank, name, partial(conv, bias=False), norm)
    yield chain(f"{name}_bn_relu", rank, f"{name}_relu", conv, norm, nn.ReLU)
    reflecting = partial(CONVS[rank], 4, 6, 3, padding=(1, 2, 1)[:rank], padding_mode="reflect")
    if rank < 3:  # the quantized Conv3d refuses reflection
        yield chain(f"{name}_reflect", rank, name, reflecting)
        yield chain(f"{name}_reflect_relu", rank, f"{name}_relu", reflecting, nn.ReLU)

    def call(x: Any, weight: Any, bias: Any) -> Any:
        return getattr(F, name)(x, weight, bias, (2,) * rank, (1,) * rank, (3,) * rank, 2)

    weight = (6, 2) + (2,) * rank
    yield _with_weights(f"f_{name}", rank, name, call, weight)
    yield _with_weights(f"f_{name}_relu", rank, f"{name}_relu", lambda *args: F.relu(call(*args)), weight)


def _transposed_convolutions(rank: int) -> Iterator[ModelCase]:
    name = f"conv_transpose{rank}d"
    conv = partial(TRANSPOSED[rank], 4, 6, 2, stride=2, padding=2, output_padding=1, dilation=3)
    norm = partial(BATCH_NORMS[rank], 6, eps=0.3)
    yield chain(name, rank, name, partial(conv, groups=2))
    yield chain(f"{name}_bn", rank, name, conv, norm, except_in=NOT_QAT)

    def call(x: Any, weight: Any, bias: Any) -> Any:
        return getattr(F, name)(x, weight, bias, (2,) * rank, (2,) * rank, (1,) * rank, 2, (3,) * rank)

    yield _with_weights(f"f_{name}", rank, name, call, (4, 3) + (2,) * rank)


def _convolution_spellings() -> Iterator[ModelCase]:
    """Other ways in which users write the same arguments."""
    conv, square = partial(nn.Conv2d, 4, 6, 3), (6, 4, 3, 3)
    yield chain("conv2d_same", 2, "conv2d", partial(conv, padding="same"))
    yield chain("conv2d_depthwise", 2, "conv2d", partial(nn.Conv2d, 4, 4, 3, padding=1, groups=4))
    yield chain("conv2d_bn_not_affine", 2, "conv2d", conv, partial(nn.BatchNorm2d, 6, affine=False),
                except_in=NOT_QAT)  # fmt: skip
    grouped = partial(nn.ConvTranspose2d, 4, 6, 2, groups=2)
    yield chain("conv_transpose2d_grouped_bn", 2, "conv_transpose2d", grouped, partial(nn.BatchNorm2d, 6),
                except_in=NOT_QAT)  # fmt: skip
    yield _with_weights("f_conv1d_ints", 1, "conv1d", lambda *args: F.conv1d(*args, 2, 1, 3, 1), (6, 4, 2))
    yield _with_weights(
        "f_conv2d_keywords",
        2,
        "conv2d",
        lambda x, w, b: F.conv2d(x, w, b, stride=(2, 1), padding=(0, 1)),
        square,
    )
    yield _with_weights(
        "f_conv_transpose1d_ints", 1, "conv_transpose1d",
        lambda *args: F.conv_transpose1d(*args, 2, 2, 1, 1, 3), (4, 6, 2),
    )  # fmt: skip
    yield _with_weights(
        "f_conv_transpose2d_relu", 2, "conv_transpose2d",
        lambda *args: F.relu(F.conv_transpose2d(*args, (1, 1), (0, 0), (0, 0), 1, (1, 1))), (4, 6, 2, 2),
    )  # fmt: skip


def _arithmetic() -> Iterator[ModelCase]:
    unfused = {"eager": "add"}
    yield _binary("add", "add", lambda a, b: a + b)
    yield _binary("add_alpha", "add", lambda a, b: torch.add(a, b, alpha=3), except_in=NOT_EAGER)
    yield _binary("add_broadcast", "add", lambda a, b: a + F.adaptive_avg_pool2d(b, 1))
    yield _binary("add_relu", "add_relu", lambda a, b: F.relu(a + b), except_in=unfused)
    yield _binary("mul", "mul", torch.mul, steps=3, sqnr=18)
    yield _binary(
        "mul_relu", "mul_relu", lambda a, b: torch.relu(a * b), except_in={"eager": "mul"}, steps=4, sqnr=15
    )
    yield _binary("matmul", "matmul", lambda a, b: torch.matmul(a, b.transpose(2, 3)), steps=3, sqnr=18)
    yield _binary("cat", "", lambda a, b: torch.cat([a, b], dim=2), except_in={"eager": "cat", "jit": "cat"})
    yield _binary("stack", "", lambda a, b: torch.stack([a, b], dim=1), except_in=NOT_EAGER)
    yield _function(
        "add_scalar", "add", lambda x: x + 1.5, except_in={"eager": "add_scalar", "jit": "add_scalar"}
    )
    yield _function(
        "mul_scalar", "mul", lambda x: x * -2.5, except_in={"eager": "mul_scalar", "jit": "mul_scalar"}
    )
    yield _function("floor_divide", "", lambda x: x // 0.125, except_in=NOT_EAGER, sqnr=18)


def _activations() -> Iterator[ModelCase]:
    yield _after_conv("relu6", "relu6", nn.ReLU6, except_in={"fx": "", "jit": ""})
    yield _after_conv("hardtanh", "", partial(nn.Hardtanh, -0.7, 1.9))
    yield _after_conv("elu", "elu", partial(nn.ELU, alpha=2.5), steps=3)
    yield _after_conv("leaky_relu", "leaky_relu", partial(nn.LeakyReLU, 0.4), except_in={"jit": ""})
    yield _after_conv("hardswish", "hardswish", nn.Hardswish, steps=3)
    yield _after_conv("hardsigmoid", "", nn.Hardsigmoid, steps=5)
    yield _after_conv("sigmoid", "", nn.Sigmoid, steps=6)
    yield _after_conv("tanh", "", nn.Tanh, steps=12)
    yield _after_conv("prelu", "prelu", partial(nn.PReLU, 6, init=0.4))
    yield _after_conv("softmax", "softmax", partial(nn.Softmax, dim=2), except_in=NOT_EAGER, steps=6)
    yield _after_conv("dropout", "", partial(nn.Dropout, 0.7))
    yield _after_conv("gelu", "float", nn.GELU, except_in={"eager": ""})
    yield _function("f_relu6", "", F.relu6)
    yield _function("f_hardtanh", "", lambda x: F.hardtanh(x, -0.7, 1.9))
    yield _function("f_elu", "elu", lambda x: F.elu(x, alpha=2.5), except_in=NOT_EAGER, steps=3)
    yield _function(
        "f_leaky_relu", "leaky_relu", lambda x: F.leaky_relu(x, 0.4), except_in={"eager": "", "jit": ""}
    )
    yield _function("f_hardswish", "hardswish", F.hardswish, except_in=NOT_EAGER, steps=3)
    yield _function("f_hardsigmoid", "", F.hardsigmoid, steps=5)
    yield _function("f_dropout", "dropout", lambda x: F.dropout(x, 0.7, training=False), except_in=NOT_EAGER)
    yield _function("torch_sigmoid", "", torch.sigmoid, steps=6)
    yield _function("method_tanh", "", lambda x: x.tanh(), steps=12)
    yield _function("clamp", "", lambda x: torch.clamp(x, -0.7, 1.9))


def _norms() -> Iterator[ModelCase]:
    def behind_identity(*layers: Factory) -> Factory:
        """The identity keeps a batch norm from being folded into the convolution."""
        return lambda: nn.Sequential(nn.Identity(), *(make() for make in layers))

    for rank in (2, 3):
        name, norm = f"batch_norm{rank}d", partial(BATCH_NORMS[rank], 6, eps=0.3)
        yield _after_conv(name, name, behind_identity(norm), rank, except_in={"jit": "batch_norm"}, steps=3)
        yield _after_conv(f"{name}_relu", f"{name}_relu", behind_identity(norm, nn.ReLU), rank,
                          except_in={"jit": "batch_norm_relu"}, steps=4)  # fmt: skip
    for rank, kind in INSTANCE_NORMS.items():
        yield _after_conv(
            f"instance_norm{rank}d", "instance_norm", partial(kind, 6, 0.3, affine=True), rank, steps=4
        )
    tracking = partial(nn.InstanceNorm2d, 6, affine=True, track_running_stats=True)
    yield _after_conv("instance_norm2d_running_stats", "instance_norm", tracking, steps=4)
    yield _after_conv("layer_norm", "layer_norm", partial(nn.LayerNorm, (6, 8), eps=0.3), steps=4)
    yield _after_conv(
        "group_norm", "group_norm", partial(nn.GroupNorm, 2, 6, eps=0.3), except_in={"fx": "float"}, steps=4
    )

    def affine(function: Callable[..., Any], size: int) -> Factory:
        return lambda: Net(lambda m, x: function(x, m.w, m.b), w=torch.rand(size) + 0.5, b=torch.randn(size))

    layer_norm = affine(lambda x, w, b: F.layer_norm(x, (8,), w, b, eps=0.3), 8)
    instance_norm = affine(lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.3), 6)
    yield _after_conv("f_layer_norm", "layer_norm", layer_norm, except_in=NOT_EAGER, steps=4)
    yield _after_conv("f_instance_norm", "instance_norm", instance_norm, except_in=NOT_EAGER, steps=4)


def _pooling() -> Iterator[ModelCase]:
    for rank in (1, 2, 3):
        maximum, average, adaptive = (
            getattr(nn, f"{kind}Pool{rank}d") for kind in ("Max", "Avg", "AdaptiveAvg")
        )
        yield _after_conv(f"max_pool{rank}d", "", partial(maximum, 3, 2, 1, ceil_mode=True), rank)
        yield _after_conv(f"avg_pool{rank}d", "", partial(average, 3, 2, 1), rank, sqnr=18)
        yield _after_conv(f"adaptive_avg_pool{rank}d", "", partial(adaptive, 3), rank, sqnr=18)
    yield _function("f_max_pool2d", "", lambda x: F.max_pool2d(x, 2, 1, dilation=2))
    yield _function(
        "f_avg_pool2d_without_padding", "", lambda x: F.avg_pool2d(x, 2, 2, 1, count_include_pad=False)
    )
    yield _function("mean", "", lambda x: torch.mean(x, dim=3, keepdim=True), sqnr=18)
    yield _function("interpolate_nearest", "", lambda x: F.interpolate(x, size=(9, 5)))
    yield _function(
        "interpolate_bilinear",
        "",
        lambda x: F.interpolate(x, scale_factor=2.0, mode="bilinear", align_corners=True),
    )


def _shapes() -> Iterator[ModelCase]:
    """Operators that only move values are chained, several to a case, since they add no error."""
    yield _function("permute_reshape", "", lambda x: x.permute(0, 3, 1, 2).contiguous().reshape(4, -1))
    yield _function("view_by_size", "", lambda x: x.contiguous().view(x.size(0), x.shape[1], -1))
    yield _function("flatten_transpose", "", lambda x: torch.transpose(torch.flatten(x, 2), 0, 2))
    yield _function("squeeze_unsqueeze", "", lambda x: torch.squeeze(x.unsqueeze(1).unsqueeze(4), 1).detach())
    yield _function("repeat", "", lambda x: x.repeat(1, 2, 1, 3))
    yield _function("narrow", "", lambda x: torch.narrow(x, 1, 2, 3))
    yield _function(
        "pixel_shuffle", "", lambda x: F.pixel_shuffle(F.pixel_unshuffle(x, 2).transpose(2, 3), 2)
    )


OPERATORS: tuple[ModelCase, ...] = (
    *_linears(),
    *(case for rank in CONVS for case in (*_convolutions(rank), *_transposed_convolutions(rank))),
    *_convolution_spellings(),
    *_arithmetic(),
    *_activations(),
    *_norms(),
    *_pooling(),
    *_shapes(),
)
