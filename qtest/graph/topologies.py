"""Ways to wire a few layers together. Passes match local patterns, and go wrong on what surrounds them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.graph.cases import ModelCase, Net
from qtest.graph.operators import NOT_EAGER, SHAPES, chain

Wiring = Callable[[Any, Any], Any]

_LAYERS: dict[str, tuple[Callable[[int, int], nn.Module], Callable[[int], nn.Module], int]] = {
    "conv2d": (lambda inputs, outputs: nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d, 2),
    "linear": (nn.Linear, nn.BatchNorm1d, 0),
}


def _wired(name: str, wiring: Wiring, kernels: str, only: str = "", **details: Any) -> Iterator[ModelCase]:
    """The wiring once with convolutions and once with linear layers; `@` in `kernels` stands for either.

    It may use `a` and `b` (4 channels to 6), `c` (6 to 6), `d` (6 to 4), `wide` (10 to 3), `bn` and `relu`.
    """
    exceptions = details.pop("except_in", {})
    for kind, (layer, norm, rank) in _LAYERS.items():
        if only in ("", kind):
            except_in = {flow: text and text.replace("@", kind) for flow, text in exceptions.items()}
            build = partial(_net, wiring, layer, norm)
            yield ModelCase(
                f"{name}_{kind}", build, SHAPES[rank], kernels.replace("@", kind), except_in,
                **{"steps": 3, "sqnr": 18, **details},
            )  # fmt: skip


def _net(
    wiring: Wiring, layer: Callable[[int, int], nn.Module], norm: Callable[[int], nn.Module]
) -> nn.Module:
    sizes = {"a": (4, 6), "b": (4, 6), "c": (6, 6), "d": (6, 4), "wide": (10, 3)}
    net = Net(wiring, bn=norm(6), relu=nn.ReLU(), **{name: layer(*size) for name, size in sizes.items()})
    used = {node.target for node in torch.fx.symbolic_trace(net).graph.nodes if node.op == "call_module"}
    return Net(wiring, **{name: part for name, part in net.named_children() if name in used})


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


def _wirings() -> Iterator[ModelCase]:
    separate_cat = "@ cat @"
    yield from _wired("unequal_channels", lambda m, x: m.d(m.relu(m.a(x))), "@_relu @")
    yield from _wired("residual", lambda m, x: m.d(m.relu(m.a(x))) + x, "@_relu @ add")
    yield from _wired("residual_relu", lambda m, x: m.relu(x + m.d(m.a(x))), "@ @ add_relu",
                      except_in={"eager": "@ @ add"})  # fmt: skip
    yield from _wired("same_operand_twice", lambda m, x: _second_user(m, x, lambda y: y), "@ add")
    yield from _wired("called_twice", lambda m, x: m.c(m.c(m.a(x))), "@ @ @")
    yield from _wired("called_twice_once_with_relu", lambda m, x: m.relu(m.a(x)) + m.a(x), "@_relu @ add",
                      except_in={"eager": "@ @ add"})  # fmt: skip
    yield from _wired("called_twice_once_with_bn", lambda m, x: m.bn(m.a(x)) + m.a(x), "@ batch_norm2d @ add",
                      only="conv2d")  # fmt: skip
    yield from _wired("relu_shared", lambda m, x: m.relu(m.c(m.relu(m.a(x)))), "@_relu @_relu",
                      except_in={"eager": "@ @"})  # fmt: skip
    yield from _wired("bn_shared", lambda m, x: m.bn(m.a(x)) + m.bn(m.b(x)), "@ @ add", only="conv2d",
                      except_in={"eager": "@ batch_norm2d @ batch_norm2d add"})  # fmt: skip
    yield from _wired("second_user_of_relu_input", lambda m, x: _second_user(m, x, m.relu), "@ add")
    yield from _wired("second_user_of_bn_input", lambda m, x: _second_user(m, x, m.bn), "@ batch_norm2d add",
                      only="conv2d", except_in={"jit": "@ batch_norm add"})  # fmt: skip
    yield from _wired("in_place_after_use", _in_place_after_use, "@ @ add")
    yield from _wired("in_place_statement", _in_place_statement, "@ @")
    yield from _wired("cat_of_unequal", lambda m, x: m.wide(torch.cat([m.a(x), x], 1)), "@ @",
                      except_in={"eager": separate_cat, "jit": separate_cat})  # fmt: skip
    yield from _wired("cat_with_second_user", _cat_with_second_user, "@ @",
                      except_in={"eager": f"{separate_cat} cat", "jit": f"{separate_cat} cat"})  # fmt: skip
    yield from _wired("float_island", lambda m, x: m.d(torch.sin(m.a(x))), "@ float @",
                      except_in=NOT_EAGER, steps=5)  # fmt: skip
    yield from _wired("scalars_between", lambda m, x: m.d(2 + m.a(x) * -3), "@ mul add @", only="conv2d",
                      except_in={"eager": "@ mul_scalar add_scalar @", "jit": "@ mul_scalar add_scalar @"})  # fmt: skip
    yield from _wired(
        "sigmoid_between", lambda m, x: m.d(torch.sigmoid(m.a(x))), "@ @", only="conv2d", steps=5
    )
    yield from _wired("pool_between", lambda m, x: m.d(F.max_pool2d(m.a(x), 2)), "@ @", only="conv2d")
    yield from _wired("gate", lambda m, x: m.a(x) * torch.sigmoid(m.b(x)), "@ @ mul", only="conv2d")


def _other_ranks() -> Iterator[ModelCase]:
    def linear_relu() -> nn.Module:
        return nn.Sequential(nn.Linear(4, 6), nn.ReLU())

    def linear_bn() -> nn.Module:
        return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6))

    yield ModelCase("linear_on_rank_1", lambda: nn.Sequential(nn.Linear(4, 24)), (4,), "linear")
    yield ModelCase("linear_on_rank_3", linear_relu, (2, 5, 4), "linear_relu")
    yield ModelCase("linear_on_rank_4", linear_relu, (2, 3, 5, 4), "linear_relu")
    yield ModelCase("linear_bn_on_rank_3", linear_bn, (3, 6, 4), "linear float")
    yield chain("conv2d_then_linear", 2, "conv2d linear", partial(nn.Conv2d, 4, 6, 3), nn.Flatten,
                partial(nn.Linear, 144, 12), except_in={"fx": "conv2d float linear"}, steps=3, sqnr=18)  # fmt: skip


TOPOLOGIES: tuple[ModelCase, ...] = (*_wirings(), *_other_ranks())
