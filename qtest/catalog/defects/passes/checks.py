"""What the replays of the flows' defects share. A printed script holds these, so they need only torch.

The records must stay readable on a torch that has dropped a flow, so only a replay imports one.
"""

import copy
from typing import Any

import torch
from torch import nn

from qtest.graph.cases import randomize_norms


def pointwise() -> nn.Conv2d:
    return nn.Conv2d(4, 4, 1)


def sample(*shape: int) -> torch.Tensor:
    """By default, images of four channels."""
    return torch.randn(shape or (2, 4, 6, 8)) * 2 + 0.5


def by_fx(model: nn.Module, x: torch.Tensor, mapping: Any = None, custom: Any = None) -> Any:
    from torch.ao.quantization.quantize_fx import convert_fx

    return convert_fx(prepared_by_fx(model, x, mapping, custom))


def prepared_by_fx(model: nn.Module, x: torch.Tensor, mapping: Any = None, custom: Any = None) -> Any:
    from torch.ao.quantization.quantize_fx import prepare_fx

    prepared = prepare_fx(copy.deepcopy(randomize_norms(model).eval()), mapping or everywhere(), (x,), custom)
    prepared(x)
    return prepared


def everywhere() -> Any:
    """Min/max observers and 7-bit activations."""
    from torch.ao import quantization as tq

    return tq.QConfigMapping().set_global(tq.default_qconfig)


def by_eager(model: nn.Module, x: torch.Tensor, fuse: tuple[str, ...] = ()) -> Any:
    from torch.ao import quantization as tq

    randomize_norms(model).eval()
    wrapped: Any = tq.QuantWrapper(tq.fuse_modules(model, list(fuse)) if fuse else model).eval()
    wrapped.qconfig = tq.default_qconfig
    return tq.quantize(wrapped, lambda prepared: prepared(x), [])


def by_script(model: nn.Module, x: torch.Tensor, traced: bool = True) -> Any:
    from torch.ao import quantization as tq

    copied = copy.deepcopy(randomize_norms(model).eval())
    compiled = (
        torch.jit.trace(copied, x, check_trace=False)
        if traced
        else torch.jit.script(torch.fx.symbolic_trace(copied))
    )
    return tq.quantize_jit(compiled.eval(), {"": tq.default_qconfig}, lambda prepared, x: prepared(x), [x])


def assert_near(actual: torch.Tensor, expected: torch.Tensor, share: float = 0.1) -> None:
    """The error is at most this share of the expected values, both measured by their norm."""
    error = float(torch.dist(actual, expected) / expected.norm())
    got, wanted = (x.detach().flatten()[:6] for x in (actual, expected))
    assert error <= share, f"the result is off by {error:.0%}: it starts with {got}, expected {wanted}"


def assert_right(quantize: Any, model: nn.Module, *shape: int) -> None:
    """The model stays near its float result when `quantize(model, x)` converts it."""
    x = sample(*shape)
    assert_near(quantize(model, x)(x), model(x))


def layer_names(model: nn.Module) -> list[str]:
    return [layer._get_name() for layer in model.children()]
