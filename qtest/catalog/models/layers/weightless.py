"""Operators without quantized weights.

Each comes after a convolution, as it does in real models. It then gets a quantized, channels-last
input in every flow.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.graph.cases import FLOAT_TAIL, NOT_EAGER, SHAPES, Factory, ModelCase, Net, chain, layer_of_rank

_SCRIPT_IN_FLOAT = {"script": FLOAT_TAIL}


def _module(name: str, kernel: str, layer: Factory, rank: int = 2, **details: Any) -> ModelCase:
    case = chain(name, rank, kernel, layer_of_rank("Conv", rank, 4, 6, 1), layer, **details)
    return case.edit_kernels(lambda kernels: f"conv{rank}d {kernels}")


def _function(name: str, kernel: str, function: Callable[[Any], Any], **details: Any) -> ModelCase:
    return _module(name, kernel, lambda: Net(lambda _, x: function(x)), **details)


def _binary(name: str, kernel: str, function: Callable[[Any, Any], Any], **details: Any) -> ModelCase:
    def build() -> nn.Module:
        return Net(lambda m, x: function(m.a(x), m.b(x)), a=nn.Conv2d(4, 6, 1), b=nn.Conv2d(4, 6, 1))

    case = ModelCase(name, build, SHAPES[2], kernel, **details)
    return case.edit_kernels(lambda kernels: f"conv2d conv2d {kernels}")


def _outside_fx(kernel: str) -> dict[str, str]:
    return {"eager": kernel, "script": kernel}


def _arithmetic() -> Iterator[ModelCase]:
    only_fx = {"eager": None, "script": None}
    products: dict[str, Any] = {"sqnr": 15}
    yield _binary("add", "add", lambda a, b: a + b)
    yield _binary("add_alpha", "add", lambda a, b: torch.add(a, b, alpha=3), except_in=only_fx)
    yield _binary("add_broadcast", "add", lambda a, b: a + F.adaptive_avg_pool2d(b, 1))
    yield _binary("add_relu", "add_relu", lambda a, b: F.relu(a + b), except_in={"eager": "add"})
    yield _binary("mul", "mul", torch.mul, **products)
    yield _binary(
        "mul_relu", "mul_relu", lambda a, b: torch.relu(a * b), except_in={"eager": "mul"}, **products
    )
    yield _binary(
        "matmul",
        "matmul",
        lambda a, b: torch.matmul(a, b.transpose(2, 3)),
        except_in={"script": None},
        **products,
    )
    yield _binary("cat", "", lambda a, b: torch.cat([a, b], dim=2), except_in=_outside_fx("cat"))
    yield _binary("stack", "", lambda a, b: torch.stack([a, b], dim=1), except_in=NOT_EAGER)
    yield _function("add_scalar", "add", lambda x: x + 1.5, except_in=_outside_fx("add_scalar"))
    yield _function("mul_scalar", "mul", lambda x: x * -2.5, except_in=_outside_fx("mul_scalar"))
    yield _function("floor_divide", "", lambda x: x // 0.125, except_in=only_fx, sqnr=16)


def _prelu(*slopes: float) -> nn.Module:
    prelu = nn.PReLU(len(slopes))
    prelu.weight.data = torch.tensor(slopes)
    return prelu


def _activations() -> Iterator[ModelCase]:
    slopes = partial(_prelu, -0.5, 0.1, 0.3, 0.6, 1.0, 1.5)
    yield _module("relu6", "", nn.ReLU6, except_in={"eager": "relu6"})
    yield _module("hardtanh", "", partial(nn.Hardtanh, -0.7, 1.9))
    yield _module("elu", "elu", partial(nn.ELU, alpha=2.5))
    yield _module("leaky_relu", "leaky_relu", partial(nn.LeakyReLU, 0.4), except_in={"script": ""})
    yield _module("hardswish", "hardswish", nn.Hardswish)
    yield _module("hardsigmoid", "", nn.Hardsigmoid)
    yield _module("sigmoid", "", nn.Sigmoid)
    yield _module("tanh", "", nn.Tanh)
    yield _module("prelu", "prelu", partial(_prelu, 0.4), except_in=_SCRIPT_IN_FLOAT)
    # Only the kernel rounds the slopes. Half their step, times the widest input, is below an output step.
    yield _module("prelu_per_channel", "prelu", slopes, except_in=_SCRIPT_IN_FLOAT, steps=2)
    yield _module("softmax", "softmax", partial(nn.Softmax, 2), except_in={**NOT_EAGER, **_SCRIPT_IN_FLOAT})
    yield _module("dropout", "", partial(nn.Dropout, 0.7))
    yield _module("gelu", FLOAT_TAIL, nn.GELU, except_in={"eager": ""})


def _activation_functions() -> Iterator[ModelCase]:
    dropout = partial(F.dropout, p=0.7, training=False)
    yield _function("f_relu6", "", F.relu6, except_in=_SCRIPT_IN_FLOAT)
    yield _function("f_hardtanh", "", lambda x: F.hardtanh(x, -0.7, 1.9))
    yield _function("f_elu", "elu", lambda x: F.elu(x, alpha=2.5), except_in=NOT_EAGER)
    yield _function("f_leaky_relu", "leaky_relu", lambda x: F.leaky_relu(x, 0.4), except_in=_outside_fx(""))
    yield _function("f_hardswish", "hardswish", F.hardswish, except_in=NOT_EAGER)
    yield _function("f_hardsigmoid", "", F.hardsigmoid)
    yield _function("f_dropout", "dropout", dropout, except_in=_outside_fx(""))
    yield _function("torch_sigmoid", "", torch.sigmoid)
    yield _function("method_tanh", "", lambda x: x.tanh())
    yield _function("clamp", "", lambda x: torch.clamp(x, -0.7, 1.9))


def _behind_identity(*layers: Factory) -> Factory:
    """The identity keeps a batch norm from being folded into the convolution."""
    return lambda: nn.Sequential(nn.Identity(), *(make() for make in layers))


def _affine(function: Callable[..., Any], size: int) -> Factory:
    return lambda: Net(lambda m, x: function(x, m.w, m.b), w=torch.rand(size) + 0.5, b=torch.randn(size))


def _norms() -> Iterator[ModelCase]:
    for rank in (2, 3):
        name, layer = f"batch_norm{rank}d", layer_of_rank("BatchNorm", rank, 6, eps=0.3)
        alone, with_relu = _behind_identity(layer), _behind_identity(layer, nn.ReLU)
        yield _module(name, name, alone, rank, except_in={"script": "batch_norm"})
        yield _module(
            f"{name}_relu", f"{name}_relu", with_relu, rank, except_in={"script": "batch_norm_relu"}
        )
    for rank in (1, 2, 3):
        layer = layer_of_rank("InstanceNorm", rank, 6, eps=0.3, affine=True)
        yield _module(f"instance_norm{rank}d", "instance_norm", layer, rank)
    tracking = partial(nn.InstanceNorm2d, 6, affine=True, track_running_stats=True)
    layer_norm = _affine(lambda x, w, b: F.layer_norm(x, (8,), w, b, eps=0.3), 8)
    instance_norm = _affine(lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.3), 6)
    yield _module("instance_norm2d_running_stats", "instance_norm", tracking)
    yield _module("layer_norm", "layer_norm", partial(nn.LayerNorm, [6, 8], eps=0.3))
    yield _module(
        "group_norm", "group_norm", partial(nn.GroupNorm, 2, 6, eps=0.3), except_in={"fx": FLOAT_TAIL}
    )
    yield _module("f_layer_norm", "layer_norm", layer_norm, except_in=NOT_EAGER)
    yield _module("f_instance_norm", "instance_norm", instance_norm, except_in=NOT_EAGER)


def _pooling() -> Iterator[ModelCase]:
    for rank in (1, 2, 3):
        refused = {"qnnpack": "doesn't support of quantized_max_pool3d"} if rank == 3 else {}
        maximum = layer_of_rank("MaxPool", rank, 3, 2, 1, ceil_mode=True)
        yield _module(f"max_pool{rank}d", "", maximum, rank, refused=refused)
        yield _module(f"avg_pool{rank}d", "", layer_of_rank("AvgPool", rank, 3, 2, 1), rank, sqnr=14)
        yield _module(
            f"adaptive_avg_pool{rank}d", "", layer_of_rank("AdaptiveAvgPool", rank, 3), rank, sqnr=16
        )
    enlarging = _behind_identity(partial(nn.AdaptiveAvgPool1d, 1), partial(nn.AdaptiveAvgPool1d, 3))
    yield _module("adaptive_avg_pool_of_one_pixel", "", enlarging, 1, sqnr=10)
    bilinear = partial(F.interpolate, scale_factor=2.0, mode="bilinear", align_corners=True)
    yield _function("f_max_pool2d", "", lambda x: F.max_pool2d(x, 2, 1, dilation=2))
    yield _function("f_avg_pool2d_without_padding", "", lambda x: F.avg_pool2d(x, 2, 2, 1, False, False))
    yield _function("mean", "", lambda x: torch.mean(x, dim=3, keepdim=True), sqnr=16)
    yield _function("interpolate_nearest", "", lambda x: F.interpolate(x, size=(9, 5)))
    yield _function("interpolate_bilinear", "", bilinear)


def _shapes() -> Iterator[ModelCase]:
    """Operators that only move values are chained, several to a case, since they add no error."""

    def shuffle(x: Any) -> Any:
        return F.pixel_shuffle(F.pixel_unshuffle(x, 2).transpose(2, 3), 2)

    yield _function("permute_reshape", "", lambda x: x.permute(0, 3, 1, 2).contiguous().reshape(4, -1))
    yield _function("view_by_size", "", lambda x: x.contiguous().view(x.size(0), x.shape[1], -1))
    yield _function("flatten_transpose", "", lambda x: torch.transpose(torch.flatten(x, 2), 0, 2))
    yield _function("squeeze_unsqueeze", "", lambda x: torch.squeeze(x.unsqueeze(1).unsqueeze(4), 1).detach())
    yield _function("repeat", "", lambda x: x.repeat(1, 2, 1, 3))
    yield _function("narrow", "", lambda x: torch.narrow(x, 1, 2, 3), except_in=_SCRIPT_IN_FLOAT)
    yield _function("pixel_shuffle", "", shuffle, except_in=_SCRIPT_IN_FLOAT)


WEIGHTLESS: tuple[ModelCase, ...] = (
    *_arithmetic(),
    *_activations(),
    *_activation_functions(),
    *_norms(),
    *_pooling(),
    *_shapes(),
)
