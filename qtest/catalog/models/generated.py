"""Valid models for Hypothesis to draw: layers, functions, branches, shared modules and in-place calls."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from hypothesis import strategies

from qtest.graph.flows import STATIC
from qtest.graph.programs import IMPORTS, Program

T = TypeVar("T")

_SHAPES = ((6, 4), (2, 4, 7), (2, 4, 5, 6))
_MOST_STEPS = 8
_MOST_ELEMENTS = 2000


class _Draft:
    """A program while it grows. Each step is run in float, and dropped if torch refuses it."""

    def __init__(self, draw: strategies.DrawFn, flow: str) -> None:
        self.draw, self.flow = draw, flow
        self.input_shape = self.choose(*_SHAPES)
        self.parts: list[str] = []
        self.statements: list[str] = []
        self.names: dict[str, Any] = {"self": SimpleNamespace(), "x0": torch.zeros(self.input_shape)}
        exec(IMPORTS, self.names)

    @property
    def x(self) -> str:
        """The latest value."""
        return f"x{len(self.statements)}"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.names[self.x].shape)

    @property
    def rank(self) -> int:
        """The number of spatial dimensions."""
        return len(self.shape) - 2

    def choose(self, *options: T) -> T:
        return self.draw(strategies.sampled_from(options))

    def earlier(self) -> str:
        """Any value of the latest one's shape, which may be that itself."""
        values = [f"x{place}" for place in range(len(self.statements) + 1)]
        return self.choose(*(name for name in values if self.names[name].shape == self.shape))

    def part(self, constructor: str) -> str:
        name = f"self.p{len(self.parts)}"
        self.parts.append(f"{name} = {constructor}")
        exec(self.parts[-1], self.names)
        return name

    def parameter(self, *shape: int) -> str:
        return self.part(f"nn.Parameter(torch.randn({shape}) / 3)")

    def layer(self, constructor: str) -> str:
        return f"{self.part(constructor)}({self.x})"

    def grow(self, step: Callable[["_Draft"], str | None]) -> None:
        parts = len(self.parts)
        expression = step(self)
        try:
            value = eval(expression, self.names) if expression else None
        except (RuntimeError, ValueError, IndexError):
            value = None
        if value is None or not 0 < value.numel() <= _MOST_ELEMENTS:
            del self.parts[parts:]
            return
        self.statements.append(f"x{len(self.statements) + 1} = {expression}")
        self.names[self.x] = value.detach()


def _linear(d: _Draft) -> str:
    inputs, outputs, bias = d.shape[-1], d.choose(4, 6, 3), d.choose(True, False)
    if not d.flow.startswith("eager") and d.choose(False, False, True):
        return f"F.linear({d.x}, {d.parameter(outputs, inputs)}, {d.parameter(outputs) if bias else None})"
    return d.layer(f"nn.Linear({inputs}, {outputs}, bias={bias})")


def _convolution(d: _Draft) -> str | None:
    if not d.rank:
        return None
    inputs, outputs, kernel, bias = d.shape[1], d.choose(4, 6), d.choose(1, 3, 2), d.choose(True, False)
    stride, padding, dilation = d.choose(1, 1, 2), d.choose(0, 1), d.choose(1, 1, 2)
    groups = d.choose(1, 1, 2) if inputs % 2 == 0 else 1
    kind = d.choose("module", "module", "transposed", "module" if d.flow.startswith("eager") else "function")
    if kind == "function":
        weight = d.parameter(outputs, inputs // groups, *[kernel] * d.rank)
        sizes = ", ".join(str((size,) * d.rank) for size in (stride, padding, dilation))
        return (
            f"F.conv{d.rank}d({d.x}, {weight}, {d.parameter(outputs) if bias else None}, {sizes}, {groups})"
        )
    options = f"{kernel}, {stride}, {padding}, dilation={dilation}, groups={groups}, bias={bias}"
    if kind == "transposed":
        return d.layer(f"nn.ConvTranspose{d.rank}d({inputs}, {inputs}, {options})")
    mode = d.choose("", "", ', padding_mode="reflect"') if padding else ""
    return d.layer(f"nn.Conv{d.rank}d({inputs}, {outputs}, {options}{mode})")


def _relu(d: _Draft) -> str:
    calls = "F.relu({})", "torch.relu({})", "{}.relu()", "F.relu({}, inplace=True)", "{}.relu_()"
    spelling = d.choose("nn.ReLU()", "nn.ReLU(inplace=True)", *calls)
    return d.layer(spelling) if spelling.startswith("nn.") else spelling.format(d.x)


def _activation(d: _Draft) -> str:
    modules = (
        "ReLU6()",
        "Hardtanh(-0.5, 1.5)",
        "LeakyReLU(0.3)",
        "ELU(1.5)",
        "Hardswish()",
        "Sigmoid()",
        "Tanh()",
    )
    calls = "F.hardtanh({}, -0.5, 1.5)", "torch.clamp({}, -0.5, 1.5)", "F.hardsigmoid({})", "{}.tanh()"
    spelling = d.choose(*modules, "Dropout(0.5)", "Identity()", *calls)
    return spelling.format(d.x) if "{}" in spelling else d.layer(f"nn.{spelling}")


def _batch_norm(d: _Draft) -> str | None:
    after_transposed = bool(d.parts) and "Transpose" in d.parts[-1]
    if d.flow.endswith("qat") and after_transposed:
        return None  # Training refuses to fuse these.
    if d.rank < 2 and d.flow in ("eager_static", "eager_qat"):
        return None  # Eager mode has no quantized BatchNorm1d.
    return d.layer(f"nn.BatchNorm{max(d.rank, 1)}d({d.shape[1]}, eps={d.choose(1e-5, 0.3)})")


def _other_norm(d: _Draft) -> str:
    instance = [f"InstanceNorm{d.rank}d({d.shape[1]}, eps=0.3, affine=True)"] if d.rank else []
    return d.layer("nn." + d.choose(f"LayerNorm({d.shape[-1]}, eps=0.3)", *instance))


def _pool(d: _Draft) -> str | None:
    if not d.rank:
        return None
    window = f"{d.choose(2, 3)}, {d.choose(1, 2)}, {d.choose(0, 1)}"
    kind, arguments = d.choose(("MaxPool", window), ("AvgPool", window), ("AdaptiveAvgPool", "2"))
    return d.layer(f"nn.{kind}{d.rank}d({arguments})")


def _reshape(d: _Draft) -> str:
    calls = "{}.transpose(1, -1)", "{}.contiguous()", "torch.flatten({}, 1)", "{0}.reshape({0}.size(0), -1)"
    return d.choose(*calls).format(d.x)


def _join(d: _Draft) -> str:
    other = d.earlier()
    if d.choose(False, True):
        other = f"{d.part(f'nn.Linear({d.shape[-1]}, {d.shape[-1]})')}({other})"
    calls = "{} + {}", "torch.add({1}, {0})", "{} * {}", "torch.cat([{}, {}], 1)", "torch.cat([{1}, {0}], -1)"
    return d.choose(*calls).format(d.x, other)


def _scalar(d: _Draft) -> str:
    return d.choose("{} + 1.5", "{} * 0.5", "-2.0 * {}").format(d.x)


def _call_again(d: _Draft) -> str | None:
    modules = [part.partition(" = ")[0] for part in d.parts if "Parameter" not in part]
    return f"{d.choose(*modules)}({d.x})" if modules else None


def _in_float(d: _Draft) -> str | None:
    return (
        None
        if d.flow in ("eager_static", "eager_qat")
        else d.choose("torch.sin({})", "F.gelu({})").format(d.x)
    )


_STEPS = (
    *(_relu, _linear, _convolution, _join, _batch_norm) * 2,
    *(_activation, _call_again, _pool, _other_norm, _reshape, _scalar, _in_float),
)


@strategies.composite
def programs(draw: strategies.DrawFn, flow: str) -> Program:
    """Models that the flow can express. Each has a layer that it quantizes."""
    draft = _Draft(draw, flow)
    draft.grow(draft.choose(_linear, _convolution, _convolution) if flow in STATIC else _linear)
    if not draft.statements:
        draft.grow(_linear)
    while len(draft.statements) < _MOST_STEPS and draft.choose(False, *[True] * 19):
        draft.grow(draft.choose(*_STEPS))
    return Program(draft.input_shape, tuple(draft.parts), tuple(draft.statements))
