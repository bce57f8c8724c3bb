"""The record that describes a model for the flows, and the parts that the tables build models from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from qtest.graph.stages import Inputs

Factory = Callable[[], nn.Module]

SHAPES: dict[int, tuple[int, ...]] = {0: (16, 4), 1: (3, 4, 11), 2: (2, 4, 6, 8), 3: (2, 4, 4, 6, 5)}
"""Inputs of 4 channels, by number of spatial dimensions."""

FLOAT_TAIL = "dequantize float"
FLOAT_ISLAND = "dequantize float quantize"
ANY_KERNELS = "*"
"""For a model whose kernels are not spelled out. None of its layers with weights may stay in float."""
NOT_EAGER = {"eager": None}
"""For functions that eager mode would have to be given as modules."""

_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm)
_NORM_VALUES = {
    "weight": (0.6, 1.6),
    "bias": (-0.3, 0.9),
    "running_mean": (-0.8, 0.8),
    "running_var": (0.4, 2.5),
}


class Net(nn.Module):
    """A model from a function and its layers: `Net(lambda m, x: m.conv(x) + x, conv=...)`."""

    def __init__(
        self, function: Callable[[Any, Any], torch.Tensor], **parts: nn.Module | torch.Tensor
    ) -> None:
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part if isinstance(part, nn.Module) else nn.Parameter(part))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(self, x)

    def as_buffers(self) -> "Net":
        """The same model, with the tensors that it was given as buffers instead of parameters."""
        for name, parameter in list(self.named_parameters(recurse=False)):
            delattr(self, name)
            self.register_buffer(name, parameter.detach())
        return self


@dataclass(frozen=True)
class ModelCase:
    """A model with one input and one output, built only when a test asks for it.

    Attributes:
        name: Unique in its table; it becomes part of the test's name.
        build: Makes the layers. `model()` then gives them their values.
        shape: Of the input.
        kernels: The quantized kernels that the model must run, in order. For a static flow, they
            stand between the first quantize and the last dequantize.
        except_in: Other `kernels` for one flow ("eager_qat") or a family ("eager"). None means that
            the flow has no way to express the model.
        steps: How far each kernel may be from the reference model, in steps of its output's scale.
            One is enough for a kernel that only rounds its result.
        sqnr: The least SQNR against the float model, in dB. With None, the reference model must
            equal the float model once its rounding is taken out, and must not clip.
        refused: For each engine that lacks the operator, words from the error with which it says so.
        vocabulary: If set, the input holds indices below this number.
    """

    name: str
    build: Factory
    shape: tuple[int, ...]
    kernels: str
    except_in: Mapping[str, str | None] = field(default_factory=dict)
    steps: int = 1
    sqnr: float | None = 20
    refused: Mapping[str, str] = field(default_factory=dict)
    vocabulary: int | None = None

    def model(self) -> nn.Module:
        """A new float model in eval mode, drawn from torch's global generator."""
        return randomize_norms(self.build()).eval()

    def batches(self) -> list[Inputs]:
        """Calibration batches, drawn from torch's global generator."""
        if self.vocabulary:
            return [(torch.randint(self.vocabulary, self.shape),) for _ in range(2)]
        return narrowing_batches(*self.shape)

    def kernels_in(self, flow: str) -> str | None:
        """`kernels` as it holds for one flow, or None if the case does not apply to it."""
        family = flow.partition("_")[0]
        return self.except_in.get(flow, self.except_in.get(family, self.kernels))

    def edit_kernels(self, edit: Callable[[str], str]) -> "ModelCase":
        """The case with the same edit made to what every flow expects."""
        except_in = {flow: None if text is None else edit(text) for flow, text in self.except_in.items()}
        return replace(self, kernels=edit(self.kernels), except_in=except_in)


def chain(name: str, rank: int, kernels: str, *layers: Factory, **details: Any) -> ModelCase:
    """A case of layers in sequence, on an input with `rank` spatial dimensions."""
    return ModelCase(
        name, lambda: nn.Sequential(*(make() for make in layers)), SHAPES[rank], kernels, **details
    )


def layer_of_rank(kind: str, rank: int, *args: Any, **kwargs: Any) -> Callable[..., nn.Module]:
    """`layer_of_rank("Conv", 2, ...)` makes `nn.Conv2d(...)` when it is called."""
    return partial(getattr(nn, f"{kind}{rank}d"), *args, **kwargs)


def narrowing_batches(*shape: int) -> list[Inputs]:
    """Two batches, off centre. The first is the wider, so an observer that forgets it clips."""
    wide = torch.randn(shape) * 2 + 0.5
    return [(wide,), (wide.flip(0) * 0.3,)]


def randomize_norms(model: nn.Module) -> nn.Module:
    """Move every norm layer far from the identity, where a pass that forgot it would go unnoticed."""
    with torch.no_grad():
        for norm in (module for module in model.modules() if isinstance(module, _NORMS)):
            for name, (low, high) in _NORM_VALUES.items():
                if (values := getattr(norm, name, None)) is not None:
                    values.uniform_(low, high)
    return model
