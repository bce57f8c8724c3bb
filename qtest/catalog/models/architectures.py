"""Small models of real architectures, written as their users would write them."""

# Calling a module gives Any, and TorchScript needs each forward to say that it returns a tensor.
# mypy: warn-return-any=False

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from qtest.graph.cases import FLOAT_ISLAND, ModelCase, Net


def _conv_bn(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight)
    return [conv, nn.BatchNorm2d(outputs)]


class BasicBlock(nn.Module):
    """ResNet's block, with a projection on the shortcut where the shape changes."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_conv_bn(inputs, outputs, 3, stride), nn.ReLU(inplace=True), *_conv_bn(outputs, outputs, 3)
        )
        self.shortcut = nn.Sequential(*(_conv_bn(inputs, outputs, 1, stride) if stride > 1 else []))
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.relu(self.body(x) + self.shortcut(x))


class InvertedResidual(nn.Module):
    """MobileNetV2's block: expand, filter each channel, project."""

    def __init__(self, channels: int, activation: Callable[[], nn.Module]) -> None:
        super().__init__()
        wide = 3 * channels
        self.expand = nn.Sequential(*_conv_bn(channels, wide, 1), activation())
        self.depthwise = nn.Sequential(*_conv_bn(wide, wide, 3, groups=wide), activation())
        self.project = nn.Sequential(*_conv_bn(wide, channels, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.project(self.depthwise(self.expand(x)))


class TransformerLayer(nn.Module):
    """A post-norm encoder layer with two heads, its attention spelled out so that passes can see it."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.head = width // 2
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.softmax = nn.Softmax(dim=-1)
        self.feed_forward = nn.Sequential(nn.Linear(width, 24), nn.ReLU(), nn.Linear(24, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def _heads(self, x: torch.Tensor) -> torch.Tensor:
        return x.reshape(x.size(0), -1, 2, self.head).transpose(1, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self._heads(self.query(x)), self._heads(self.key(x)), self._heads(self.value(x))
        weights = self.softmax(torch.matmul(query, key.transpose(2, 3)) / math.sqrt(self.head))
        attended = torch.matmul(weights, value).transpose(1, 2).reshape(x.size(0), -1, 2 * self.head)
        x = self.first_norm(x + self.out(attended))
        return self.second_norm(x + self.feed_forward(x))


class Tagger(nn.Module):
    """A recurrent layer that gives 12 features at each position, and a linear layer over them."""

    def __init__(self, recurrent: nn.Module) -> None:
        super().__init__()
        self.recurrent = recurrent
        self.scores = nn.Linear(12, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.scores(self.recurrent(x)[0])


class Recommender(nn.Module):
    """A bag of a user's items beside the latest of them, scored by a linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self.history = nn.EmbeddingBag(20, 8, mode="sum", include_last_offset=True)
        self.latest = nn.Embedding(20, 4)
        self.scores = nn.Linear(12, 5)
        self.offsets: torch.Tensor
        self.register_buffer("offsets", torch.tensor([0, 5, 10, 15]))

    def forward(self, items: torch.Tensor) -> torch.Tensor:
        history = self.history(items.flatten(), self.offsets)
        return self.scores(torch.cat([history, self.latest(items[:, -1].contiguous())], 1))


def resnet() -> nn.Module:
    """A stem, a block of each kind and a classifier."""
    stem = [*_conv_bn(3, 8, 3), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    features = nn.Sequential(*stem, BasicBlock(8, 8, 1), BasicBlock(8, 12, 2), nn.AdaptiveAvgPool2d(1))
    return Net(
        lambda m, x: m.scores(torch.flatten(m.features(x), 1)), features=features, scores=nn.Linear(12, 10)
    )


def mobilenet(activation: Callable[[], nn.Module]) -> nn.Module:
    """A stem and one block."""
    return nn.Sequential(*_conv_bn(3, 8, 3, 2), activation(), InvertedResidual(8, activation))


_IMAGES = (4, 3, 12, 12)
_RESNET = "conv2d_relu conv2d_relu conv2d {add} conv2d_relu conv2d conv2d {add} linear"
_MOBILENET = "conv2d{0} conv2d{0} conv2d{0} conv2d add"
_ATTENTION = f"linear linear linear matmul {FLOAT_ISLAND} softmax matmul linear"

TRANSFORMER = ModelCase(
    "transformer",
    TransformerLayer,
    (2, 5, 16),
    f"{_ATTENTION} add layer_norm linear_relu linear add layer_norm",
    {"eager": None, "script": None},
    sqnr=10,
)

ARCHITECTURES: tuple[ModelCase, ...] = (
    ModelCase(
        "resnet",
        resnet,
        _IMAGES,
        _RESNET.format(add="add_relu"),
        {"eager": _RESNET.format(add="add")},
        sqnr=15,
    ),
    ModelCase(
        "mobilenet_v2",
        partial(mobilenet, nn.ReLU6),
        _IMAGES,
        _MOBILENET.format(""),
        {"eager": _MOBILENET.format(" relu6")},
        sqnr=12,
    ),
    ModelCase(
        "mobilenet_v2_relu",
        partial(mobilenet, nn.ReLU),
        _IMAGES,
        _MOBILENET.format("_relu"),
        sqnr=17,
    ),
    TRANSFORMER,
)
"""Models for the static flows."""

RECURRENT: tuple[ModelCase, ...] = (
    ModelCase(
        "lstm",
        lambda: Tagger(nn.LSTM(4, 6, 2, batch_first=True, bidirectional=True)),
        (3, 5, 4),
        "quantized_lstm linear",
        {"script": "linear"},
    ),
    ModelCase(
        "gru", lambda: Tagger(nn.GRU(4, 12, 2)), (5, 3, 4), "quantized_gru linear", {"script": "linear"}
    ),
)
"""Models for the dynamic flows. TorchScript leaves their recurrent layers in float."""

EMBEDDING = ModelCase("recommender", Recommender, (3, 5), "embedding_bag_byte embedding_byte", vocabulary=20)
"""The model for the weight-only flows."""
