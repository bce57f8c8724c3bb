"""Makes one call of a model wrong at the dispatcher, and asks in which layer it is.

The faults are those of `benchmarks.kernel_faults`. The right answer comes from hooks on the float model, and
not from the pairing. The baseline blames the layer at which the SQNR against the float model drops most.
"""

import os
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import nn

import qtest
from benchmarks.figure import Figure
from benchmarks.kernel_faults.faults import Fault, faults_for
from qtest.catalog.models.architectures import (
    BasicBlock,
    InvertedResidual,
    Tagger,
    TransformerLayer,
    mobilenet,
    resnet,
)
from qtest.defects import ENGINES, isolated
from qtest.graph.calls import Batch, Call, tensors_in, watch
from qtest.graph.cases import randomize_norms
from qtest.graph.flows import flow
from qtest.graph.kinds import kinds
from qtest.graph.pairing import pair_layers
from qtest.graph.pairs import sqnr
from qtest.graph.tape import record

FAULTS_PER_MODEL = 24

IMAGES, TOKENS = (2, 3, 13, 13), (3, 7, 16)
MODELS = [
    *((resnet, IMAGES, name) for name in ("fx_static", "eager_static", "script_static", "script_traced")),
    *(
        (partial(mobilenet, nn.Hardswish), IMAGES, name)
        for name in ("fx_static", "eager_qat", "script_traced")
    ),
    *(
        (TransformerLayer, TOKENS, name)
        for name in ("fx_static", "fx_dynamic", "eager_dynamic", "script_dynamic")
    ),
    (lambda: Tagger(nn.LSTM(16, 12)), TOKENS, "eager_dynamic"),
]
MODULES = {
    "conv": nn.Conv2d,
    "linear": nn.Linear,
    "lstm": nn.LSTM,
    "max_pool": nn.MaxPool2d,
    "hardswish": nn.Hardswish,
    "layer_norm": nn.LayerNorm,
    "softmax": nn.Softmax,
    "add": (BasicBlock, InvertedResidual),
}


@dataclass(frozen=True)
class Trial:
    fault: Fault
    layer: str

    def is_named_by(self, name: str) -> bool:
        return name == self.layer or name.rstrip("_0123456789") == f"{self.layer}.add"


def at_one_call(fault: Fault, right_result: Any) -> Fault:
    """The fault, only where the kernel would have returned this."""

    def wrong(right: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        result = right(arguments)
        return fault.wrong(right, arguments) if _same(result, right_result) else result

    return replace(fault, wrong=wrong)


def _same(one: Any, other: Any) -> bool:
    first, second = (tensors_in(each)[0].dequantize() for each in (one, other))
    return first.shape == second.shape and torch.equal(first, second)


def trials(quantized: nn.Module, model: nn.Module, x: torch.Tensor) -> Iterator[Trial]:
    """The n-th kernel of a kind stands for the n-th float module of that kind to finish."""
    layers = defaultdict(list)
    hooks = [
        module.register_forward_hook(lambda *_, kind=kind, name=name: layers[kind].append(name))
        for name, module in model.named_modules()
        for kind, classes in MODULES.items()
        if isinstance(module, classes)
    ]
    model(x)
    for hook in hooks:
        hook.remove()
    found = []

    def note(call: Call) -> Any:
        result = call.run()
        if call.is_quantized and kinds(call) and layers[kinds(call)[0]]:
            layer = layers[kinds(call)[0]].pop(0)
            if call.name.startswith(("quantized::", "aten::quantized")):
                found.extend(Trial(fault, layer) for fault in _effective_faults(call, result))
        return result

    watch(quantized, Batch((x,)), note)
    yield from found


def _effective_faults(call: Call, result: Any) -> Iterator[Fault]:
    arguments, kept = call.named(), tensors_in(result)[0].clone()
    for fault in faults_for(call.function, arguments, result):
        if not _same(fault.wrong(lambda given: call.function(**given), arguments), kept):
            yield at_one_call(fault, kept)


def largest_drop(quantized: nn.Module, model: nn.Module, x: torch.Tensor) -> str:
    pairing = pair_layers(record(model, Batch((x,))), record(quantized, Batch((x,))))
    pairs = [
        pair for pair in pairing.pairs if any(step.is_quantized and step.kinds for step in pair.layer.steps)
    ]
    levels = [sqnr(pairing.expected.real(pair.results[0]), pair.layer.real) for pair in pairs]
    drops = [before - after for before, after in zip([levels[0], *levels], levels, strict=False)]
    return pairs[drops.index(max(drops))].name


def attempt(trial: Trial, quantized: nn.Module, model: nn.Module, x: torch.Tensor) -> tuple[bool, bool]:
    """Whether the check names that layer and no other, and whether the baseline names it."""
    library = trial.fault.install(torch.backends.quantized.engine)
    findings = qtest.check(quantized, [x], model).findings
    for script in filter(None, (each.script for each in findings)):
        os.remove(script)
    is_placed = bool(findings) and all(trial.is_named_by(each.layer) and not each.defect for each in findings)
    is_guessed = trial.is_named_by(largest_drop(quantized, model, x))
    del library
    return is_placed, is_guessed


def measure(seed: int = 0) -> Iterator[Figure]:
    counts: Counter[str] = Counter()
    for (build, shape, name), engine in zip(MODELS, cycle(ENGINES[seed % 4 :] + ENGINES[: seed % 4])):
        torch.backends.quantized.engine = engine
        torch.manual_seed(seed)
        model, x = randomize_norms(build()).eval(), torch.randn(shape)
        quantized = flow(name)(model, [(x,)]).lowered
        if not (healthy := qtest.check(quantized, [x], model)):
            print(f"left out, since it has findings of its own: {name}\n{healthy}", file=sys.stderr)
            continue
        possible = list(trials(quantized, model, x))
        for trial in random.Random(seed).sample(possible, min(len(possible), FAULTS_PER_MODEL)):
            is_placed, is_guessed = isolated(partial(attempt, trial, quantized, model, x))
            counts.update(trials=1, placed=is_placed, guessed=is_guessed)
            if not is_placed:
                print(f"missed in {trial.layer}, {name} on {engine}: {trial.fault}", file=sys.stderr)

    def share(key: str) -> str:
        return f"{counts[key]} of {counts['trials']} ({counts[key] / counts['trials']:.1%})"

    title = "Wrong kernels in a model, found and placed in their layer"
    yield Figure(title, share("placed"), "the largest drop in per-layer SQNR", share("guessed"))
