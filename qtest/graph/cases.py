"""The record that describes a model for the flows, and the parts that the tables build models from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from qtest.graph.stages import Inputs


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


@dataclass(frozen=True)
class ModelCase:
    """A model with one input and one output, built only when a test asks for it.

    Attributes:
        name: Unique in its table; it becomes part of the test's name.
        build: Makes the layers. `model()` then gives them their values.
        shape: Of the input.
        kernels: The quantized kernels that a static flow must run, in order, between the first
            quantize and the last dequantize. `float` marks a stretch in float.
        except_in: Other `kernels` for one flow ("eager_qat") or a family ("eager"). None means that
            the flow has no way to express the model.
        steps: How far the lowered model may be from its reference, in steps of the output's scale.
            Each kernel may round the other way, and later layers carry that on.
        sqnr: The least SQNR against the float model, in dB.
        vocabulary: If set, the input holds indices below this number.
    """

    name: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    kernels: str
    except_in: Mapping[str, str | None] = field(default_factory=dict)
    steps: int = 1
    sqnr: float = 22
    vocabulary: int | None = None

    def model(self) -> nn.Module:
        """A new float model in eval mode, drawn from torch's global generator."""
        return unsettle(self.build()).eval()

    def batches(self) -> list[Inputs]:
        """Calibration batches. The first is the widest, so an observer that forgets it clips."""
        if self.vocabulary:
            return [(torch.randint(self.vocabulary, self.shape),) for _ in range(2)]
        wide = torch.randn(self.shape) * 2 + 0.5
        return [(wide,), (wide.flip(0) * 0.3,)]

    def kernels_in(self, flow: str) -> str | None:
        """All that `assert_kernels` should see from a static flow, or None if the case does not apply."""
        family = flow.partition("_")[0]
        kernels = self.except_in.get(flow, self.except_in.get(family, self.kernels))
        if kernels is None:
            return None
        return " float ".join(
            f"quantize {part} dequantize" if part.strip() else "" for part in kernels.split("float")
        )


_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm)


def unsettle(model: nn.Module) -> nn.Module:
    """Move every norm layer far from the identity, where a pass that forgot it would go unnoticed."""
    with torch.no_grad():
        for norm in (module for module in model.modules() if isinstance(module, _NORMS)):
            for name, low, high in _NORM_RANGES:
                if (values := getattr(norm, name, None)) is not None:
                    values.uniform_(low, high)
    return model


_NORM_RANGES = (
    ("weight", 0.6, 1.6),
    ("bias", -0.3, 0.9),
    ("running_mean", -0.8, 0.8),
    ("running_var", 0.4, 2.5),
)
