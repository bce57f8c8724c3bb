"""Runs a lowered graph with what oneDNN's kernels compute, in float, so that every dtype runs on any CPU."""

import torch
import torch.nn.functional as F
from torch import fx

POST_OPS = {
    "none": lambda y: y,
    "relu": F.relu,
    "hardtanh": F.hardtanh,
    "hardswish": F.hardswish,
    "swish": F.silu,
    "gelu": F.gelu,
}


def real(codes, scale, zero_point):
    return (codes.float() - (0 if zero_point is None else zero_point)) * scale


def real_weight(codes, scale, zero_point):
    by_row = (-1, *[1] * (codes.ndim - 1))
    return real(codes, scale.view(by_row), None if zero_point is None else zero_point.view(by_row))


def stored(y, scale, zero_point, dtype, post_op="none", scalars=(), algorithm=""):
    y = POST_OPS[post_op](y, *scalars, **{"approximate": algorithm} if algorithm else {}) / scale + zero_point
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return (y if dtype.is_floating_point else y.round()).clamp(limits.min, limits.max).to(dtype)


def convolved(x, x_grid, packed, weight_grid, bias, geometry):
    weight, _, scale, zero_point, *packed_for, shape = packed
    assert (scale, zero_point, packed_for, shape) == (x_grid[0], x_grid[1] or 0, list(geometry), x.shape)
    convolve = F.conv1d if x.ndim == 3 else F.conv2d
    return convolve(real(x, *x_grid), real_weight(weight, *weight_grid), as_float(bias), *geometry)


def multiplied(x, x_grid, packed, weight_grid, bias):
    weight, shape = packed
    assert torch.Size(shape).numel() == x.numel()
    return F.linear(real(x, *x_grid), real_weight(weight, *weight_grid), as_float(bias))


def as_float(bias):
    return None if bias is None else bias.float()


def qconv(*args):
    return stored(convolved(args[0], args[1:3], args[3], args[4:6], args[6], args[7:11]), *args[11:])


def qconv_binary(*args):
    y = convolved(args[0], args[1:3], args[3], args[4:6], args[7], args[8:12])
    return stored(y + args[18] * real(args[6], *args[15:17]), *args[12:15], *args[19:])


def qlinear(*args):
    return stored(multiplied(args[0], args[1:3], args[3], args[4:6], args[6]), *args[7:])


def qlinear_binary(*args):
    y = multiplied(args[0], args[1:3], args[3], args[4:6], args[7])
    return stored(y + args[14] * real(args[6], *args[11:13]), *args[8:11], *args[15:])


def half_linear(x, packed, bias):
    assert packed[1] == x.shape
    return F.linear(x, packed[0].half().float(), bias)


def scaled_embedding_bag(codes, indices, offsets, scale, output_scale, mode, last_offset, dtype):
    bags = torch.embedding_bag(real(codes, scale, 0), indices, offsets, False, mode, False, None, last_offset)
    return stored(bags[0], output_scale, 0, dtype)


KERNELS = {
    "qconv_pointwise": qconv,
    "qconv2d_pointwise_binary": qconv_binary,
    "qlinear_pointwise": qlinear,
    "qlinear_pointwise_binary": qlinear_binary,
    "linear_dynamic_fp16": half_linear,
    "linear_relu_dynamic_fp16": lambda *args: half_linear(*args).relu(),
    "_scaled_embedding_bag": scaled_embedding_bag,
}


class InFloat(fx.Interpreter):
    def call_function(self, target, args, kwargs):
        name, _, overload = target.__name__.partition(".")
        if "prepack" in name:
            return args
        if name.endswith("pointwise"):
            assert overload.endswith("tensor") == torch.is_tensor(args[1]), "the overload takes another scale"
            name += "_binary" if overload.startswith("binary") else ""
        return KERNELS.get(name, target)(*args, **kwargs)
