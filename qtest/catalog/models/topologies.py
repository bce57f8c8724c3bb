"""Ways to wire a few layers together. Passes match local patterns, and go wrong on what surrounds them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.graph.cases import FLOAT_ISLAND, FLOAT_TAIL, SHAPES, ModelCase, Net, chain

Wiring = Callable[[Any, Any], Any]

_CHANNELS = {"a": (4, 6), "b": (4, 6), "c": (6, 6), "d": (6, 4), "wide": (10, 4)}
"""The layers that a wiring may call, besides `relu` and `bn` (6 channels), with their inputs and outputs."""


def _net(wiring: Wiring, kind: str) -> nn.Module:
    layer: Any = nn.Linear if kind == "linear" else partial(nn.Conv2d, kernel_size=3, padding=1)
    parts = {name: layer(*channels) for name, channels in _CHANNELS.items()}
    parts |= {"bn": nn.BatchNorm2d(6), "relu": nn.ReLU()}
    called = {node.target for node in torch.fx.symbolic_trace(Net(wiring, **parts)).graph.nodes}
    return Net(wiring, **{name: part for name, part in parts.items() if name in called})


def _wired(kind: str, name: str, wiring: Wiring, kernels: str, **except_in: str | None) -> ModelCase:
    """`kind` is "linear" or "conv2d", and `@` stands for it in the kernels."""
    shape = SHAPES[0 if kind == "linear" else 2]
    case = ModelCase(f"{name}_{kind}", partial(_net, wiring, kind), shape, kernels, except_in, sqnr=17)
    return case.edit_kernels(lambda text: text.replace("@", kind))


def _second_user(m: Any, x: Any, then: Callable[[Any], Any]) -> Any:
    y = m.a(x)
    return then(y) + y


def _in_place_after_use(m: Any, x: Any) -> Any:
    y = m.a(x)
    before = m.c(y)
    return before + F.relu(y, inplace=True)


def _in_place_statement(m: Any, x: Any) -> Any:
    y = m.a(x)
    y.relu_()
    return m.d(y)


def _cat_with_second_user(m: Any, x: Any) -> Any:
    y = m.a(x)
    return torch.cat([m.wide(torch.cat([y, x], 1)), y], 1)


def _relu_at_one_call(m: Any, x: Any) -> Any:
    return m.relu(m.a(x)) + m.a(x)


def _of_either_kind(kind: str) -> Iterator[ModelCase]:
    wired = partial(_wired, kind)
    merged = {"script_dynamic": "@", "script_traced_dynamic": "@"}  # The two equal calls become one.
    one_cat, two_cats = "@ cat @", "@ cat @ cat"
    yield wired("unequal_channels", lambda m, x: m.d(m.relu(m.a(x))), "@_relu @")
    yield wired("residual", lambda m, x: m.d(m.relu(m.a(x))) + x, "@_relu @ add")
    yield wired("residual_relu", lambda m, x: m.relu(x + m.d(m.a(x))), "@ @ add_relu", eager="@ @ add")
    yield wired("same_operand_twice", lambda m, x: _second_user(m, x, lambda y: y), "@ add")
    yield wired("called_twice", lambda m, x: m.c(m.c(m.a(x))), "@ @ @")
    yield wired("called_twice_once_with_relu", _relu_at_one_call, "@_relu @ add", eager="@ @ add", **merged)
    yield wired("relu_shared", lambda m, x: m.relu(m.c(m.relu(m.a(x)))), "@_relu @_relu", eager="@ @")
    yield wired("second_user_of_relu_input", lambda m, x: _second_user(m, x, m.relu), "@ add")
    yield wired("in_place_after_use", _in_place_after_use, "@ @ add")
    yield wired("in_place_statement", _in_place_statement, "@ @", script_traced="@_relu @")
    yield wired(
        "cat_of_unequal", lambda m, x: m.wide(torch.cat([m.a(x), x], 1)), "@ @", eager=one_cat, script=one_cat
    )
    yield wired("cat_with_second_user", _cat_with_second_user, "@ @", eager=two_cats, script=two_cats)
    yield wired("float_island", lambda m, x: m.d(torch.sin(m.a(x) / 4)), f"@ {FLOAT_ISLAND} @", eager=None)


def _of_convolutions() -> Iterator[ModelCase]:
    wired = partial(_wired, "conv2d")
    norm, scalars = "@ batch_norm2d", "@ mul_scalar add_scalar @"
    yield wired("called_twice_once_with_bn", lambda m, x: m.bn(m.a(x)) + m.a(x), f"{norm} @ add")
    yield wired("bn_shared", lambda m, x: m.bn(m.a(x)) + m.bn(m.b(x)), "@ @ add", eager=f"{norm} {norm} add")
    yield wired(
        "second_user_of_bn_input",
        lambda m, x: _second_user(m, x, m.bn),
        f"{norm} add",
        script="@ batch_norm add",
    )
    yield wired(
        "scalars_between", lambda m, x: m.d(2 + m.a(x) * -3), "@ mul add @", eager=scalars, script=scalars
    )
    yield wired("sigmoid_between", lambda m, x: m.d(torch.sigmoid(m.a(x))), "@ @")
    yield wired(
        "tanh_after_float",
        lambda m, x: torch.tanh(F.gelu(m.a(x))),
        f"@ {FLOAT_ISLAND}",
        eager="@",
        script=f"@ {FLOAT_TAIL}",
    )
    yield wired("pool_between", lambda m, x: m.d(F.max_pool2d(m.a(x), 2)), "@ @")
    yield wired("gate", lambda m, x: m.a(x) * torch.sigmoid(m.b(x)), "@ @ mul")


def _of_other_shapes() -> Iterator[ModelCase]:
    def linear(then: Callable[[], nn.Module], outputs: int = 6) -> Callable[[], nn.Module]:
        return lambda: nn.Sequential(nn.Linear(4, outputs), then())

    norm = partial(nn.BatchNorm1d, 6)
    classifier = partial(nn.Conv2d, 4, 6, 3), nn.Flatten, partial(nn.Linear, 144, 12)
    unfolded, flat = {"script": "linear batch_norm"}, {"fx": f"conv2d {FLOAT_ISLAND} linear"}
    yield ModelCase("linear_on_rank_1", linear(nn.Identity, 48), (4,), "linear")
    yield ModelCase("linear_on_rank_3", linear(nn.ReLU), (2, 5, 4), "linear_relu")
    yield ModelCase("linear_on_rank_4", linear(nn.ReLU), (2, 3, 5, 4), "linear_relu")
    yield ModelCase("linear_bn_on_rank_3", linear(norm), (3, 6, 4), f"linear {FLOAT_TAIL}", unfolded)
    norms = partial(nn.Conv2d, 4, 6, 3), partial(nn.BatchNorm2d, 6), partial(nn.BatchNorm2d, 6)
    yield chain("conv2d_bn_bn", 2, "conv2d batch_norm2d", *norms, except_in={"script": "conv2d batch_norm"})
    yield chain("conv2d_then_linear", 2, "conv2d linear", *classifier, except_in=flat, sqnr=17)
    yield chain(
        "conv_transpose2d_unequal_channels", 2, "conv_transpose2d", partial(nn.ConvTranspose2d, 4, 6, 2)
    )


def _in_place_through_alias(m: Any, x: Any) -> Any:
    y = m.a(x)
    return y.contiguous().relu_() + m.c(y)


def _function_with_second_user() -> Net:
    def forward(m: Any, x: Any) -> Any:
        y = F.linear(x, m.weight)
        return F.relu(y) + y

    return Net(forward, weight=torch.randn(6, 4) / 3)


def _of_one_family() -> Iterator[ModelCase]:
    """Wirings that one family of flows is known to get wrong."""
    only_fx = dict.fromkeys(("eager", "script", "pt2e"))
    wired = partial(_wired, "conv2d")
    yield _wired("linear", "in_place_through_alias", _in_place_through_alias, "@ @ add", **only_fx)
    yield wired("scalar_after_sigmoid", lambda m, x: torch.sigmoid(m.a(x)) + 1.5, "@ add", **only_fx)
    yield wired(
        "cat_after_sigmoid", lambda m, x: torch.cat([torch.sigmoid(m.a(x)), m.b(x)], 1), "@ @", **only_fx
    )
    yield ModelCase("f_linear_with_second_user", _function_with_second_user, SHAPES[0], "linear add", only_fx)
    layers = partial(nn.Linear, 11, 6), partial(nn.InstanceNorm1d, 4, affine=True), partial(nn.Linear, 6, 6)
    only_scripted = {**only_fx, "fx": None, "script_dynamic": "linear linear"}
    yield chain("linear_instance_norm_linear", 1, "linear linear", *layers, except_in=only_scripted)


TOPOLOGIES: tuple[ModelCase, ...] = (
    *_of_either_kind("conv2d"),
    *_of_either_kind("linear"),
    *_of_convolutions(),
    *_of_other_shapes(),
    *_of_one_family(),
)
