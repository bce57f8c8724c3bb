"""The ranking of layers, against really quantizing one layer at a time."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from statistics import mean

import torch
from torch import nn
from torch.ao import quantization as tq

import qtest
from benchmarks.figure import Figure
from qtest.catalog.models.architectures import TransformerLayer, mobilenet, resnet
from qtest.graph import fx, qconfigs
from qtest.graph.calls import Batch, tensors_in
from qtest.graph.cases import randomize_norms
from qtest.graph.pairing import pair_layers
from qtest.graph.pairs import sqnr
from qtest.graph.tape import record

SEEDS = 5

Levels = dict[str, float]


def with_outliers(model: nn.Module) -> nn.Module:
    """Trained layers differ in how heavy the tails of their weights are, and fresh ones do not."""
    for layer in weighted(model).values():
        layer.weight.data *= (torch.rand(()) * 1.5 * torch.randn_like(layer.weight)).exp()
        layer.weight.data /= layer.weight.data.flatten(1).norm(dim=1).mean()
    return randomize_norms(model).eval()


def weighted(model: nn.Module) -> dict[str, nn.Module]:
    return {name: each for name, each in model.named_modules() if isinstance(each, nn.Linear | nn.Conv2d)}


def static_alone(model: nn.Module, x: torch.Tensor, name: str) -> nn.Module:
    """The layer with what is fused into it."""
    fused = tq.quantize_fx.fuse_fx(copy.deepcopy(model))
    return fx.static(fused, [(x,)], tq.QConfigMapping().set_module_name(name, qconfigs.static())).lowered


def dynamic_alone(model: nn.Module, x: torch.Tensor, name: str) -> nn.Module:
    return tq.quantize_dynamic(model, {name})


def one_at_a_time(model: nn.Module, x: torch.Tensor, alone: Callable[..., nn.Module]) -> Levels:
    with torch.no_grad():
        exact = tensors_in(model(x))[0]
        return {name: sqnr(exact, tensors_in(alone(model, x, name)(x))[0]) for name in weighted(model)}


def by_own_output(quantized: nn.Module, model: nn.Module, x: torch.Tensor) -> Levels:
    """Each layer's output against the float model's, as torch's numeric suite shows it."""
    pairing = pair_layers(record(model, Batch((x,))), record(quantized, Batch((x,))))
    pairs = (pair for pair in pairing.pairs if pair.layer.kinds)
    return {pair.name: sqnr(pairing.expected.real(pair.results[0]), pair.layer.real) for pair in pairs}


def agreement(levels: Levels, truth: Levels) -> tuple[float, bool]:
    """Spearman's correlation, and whether the first is the truly costliest or within 1 dB of it."""
    ranks = torch.tensor([[each[name] for name in truth] for each in (levels, truth)]).argsort().argsort()
    first = min(truth, key=levels.__getitem__)
    return float(torch.corrcoef(ranks.double())[0, 1]), truth[first] <= min(truth.values()) + 1


def _summary(scores: list[tuple[float, bool]]) -> str:
    correlations, firsts = zip(*scores, strict=True)
    return f"{mean(correlations):.2f}; costliest first in {sum(firsts)} of {len(firsts)}"


def measure() -> Iterator[Figure]:
    torch.backends.quantized.engine = "fbgemm"
    convolutional = [(build, (4, 3, 12, 12)) for build in (resnet, partial(mobilenet, nn.ReLU))]
    encoder = [(lambda: nn.Sequential(TransformerLayer(), TransformerLayer()), (4, 7, 16))]
    for kind, models in {"static": convolutional, "dynamic": encoder}.items():
        ours, baseline = [], []
        for (build, shape), seed in ((each, seed) for each in models for seed in range(SEEDS)):
            torch.manual_seed(seed)
            model, x = with_outliers(build()), torch.randn(shape)
            is_static = kind == "static"
            quantized = fx.static(model, [(x,)]).lowered if is_static else tq.quantize_dynamic(model)
            truth = one_at_a_time(model, x, static_alone if is_static else dynamic_alone)
            layers = qtest.check(quantized, [x], model).layers
            ours.append(agreement({each.layer: each.sqnr for each in layers}, truth))
            baseline.append(agreement(by_own_output(quantized, model, x), truth))
        title = f"Rank correlation with quantizing one layer at a time, {kind}"
        yield Figure(title, _summary(ours), "each layer's own output against float", _summary(baseline))
