"""What the flows should compute, worked out without their observers, fake quantize or kernels."""

import copy

import pytest
import torch

from qtest.reference import observers


def grid(*tensors, levels=255):
    """The scale and zero point of unsigned activations that cover all the tensors."""
    low, high = observers.tracked_range(tensor.detach() for tensor in tensors)
    scale, zero_point = observers.affine_qparams(low, high, 0, levels)
    return float(scale[0]), int(zero_point[0])


def assert_on_grid(scale, zero_point, *tensors, levels=255):
    assert (float(scale), int(zero_point)) == pytest.approx(grid(*tensors, levels=levels), rel=1e-5)


def snap(x, scale, zero_point=0, low=0, high=255):
    """The nearest value on a grid, with the gradient of the identity."""
    with torch.no_grad():
        nearest = (((x / scale).round() + zero_point).clamp(low, high) - zero_point) * scale
    return x + (nearest - x).detach()


def assert_nearest(actual, exact, scale, zero_point):
    """`actual` is on the unsigned grid, at the point nearest to `exact` or, close to a tie, the next."""
    torch.testing.assert_close(actual, snap(actual, scale, zero_point))
    within_reach = exact.clamp(-zero_point * scale, (255 - zero_point) * scale)
    torch.testing.assert_close(actual, within_reach, atol=0.55 * scale, rtol=0)


def snap_weight(weight, per_channel=False):
    """A weight on the symmetric 8-bit grid of its largest magnitude.

    That magnitude is 127.5 steps, a tie. Rounding in float32 settles it, so the scale is applied in
    float32 and as a reciprocal, as torch does.
    """
    rows = weight.detach().flatten(1) if per_channel else weight.detach().reshape(1, -1)
    scale = (rows.abs().amax(1) / 127.5).reshape(-1, *[1] * (weight.dim() - 1))
    nearest = (weight.detach() * (1 / scale)).round().clamp(-128, 127) * scale
    return weight + (nearest - weight).detach()


def with_snapped_weights(model, per_channel=False):
    """A float copy of the model that computes with 8-bit weights."""
    model = copy.deepcopy(model)
    for name, parameter in model.named_parameters():
        if "weight" in name:
            parameter.data = snap_weight(parameter.data, per_channel)
    return model


def fold(layer, norm, axis=0):
    """The weight and bias of one layer that does the work of `layer` and the batch norm after it."""
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    along_outputs = [-1 if dim == axis else 1 for dim in range(layer.weight.dim())]
    bias = 0 if layer.bias is None else layer.bias
    return layer.weight * gain.reshape(along_outputs), (bias - norm.running_mean) * gain + norm.bias


def descend(model, loss):
    """One step of gradient descent, which returns the loss. torch's optimizers would import its compiler."""
    parameters = list(model.parameters())
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        parameter.data -= 0.1 * gradient
    return loss.item()
