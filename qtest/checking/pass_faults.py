"""The finding for a layer that computes another function than its partner, and the defect behind it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx, nn

from qtest.checking.findings import finding
from qtest.checking.result import Finding
from qtest.defects import Defect, catalog
from qtest.graph.calls import Call
from qtest.graph.pairs import Pair
from qtest.graph.tape import Step

KIND = "another function"

_NEARER_DB = 15
"""A prediction comes true if it is within rounding of the layer, or this much nearer than the float model."""

Change = Callable[[Step, Pair], Step | None]


@dataclass(frozen=True)
class _Prediction:
    """`change` gives a step of the float model as the defect leaves it, or None if it is not touched."""

    defect: str
    flows: tuple[str, ...]
    change: Change


def _with_arguments(operator: str, **arguments: Any) -> Change:
    def change(step: Step, pair: Pair) -> Step | None:
        named = step.call.named()
        if step.call.operator.strip("_") != operator or all(
            named.get(name) == arguments[name] for name in arguments
        ):
            return None
        return replace(step, call=replace(step.call, args=(), kwargs=named | arguments))

    return change


def _computing(step: Step, function: Callable[..., torch.Tensor]) -> Step:
    return replace(step, call=Call(step.call.layer, function, step.call.args, step.call.kwargs))


def _in_place_call_dropped(step: Step, pair: Pair) -> Step | None:
    is_dropped = step.call.operator.endswith("_") and set(step.kinds).isdisjoint(pair.layer.kinds)
    return _computing(step, lambda x, *_, **__: x) if is_dropped else None


def _norm_over_last_dimension(step: Step, pair: Pair) -> Step | None:
    if step.kinds != ("batch_norm",) or pair.expected.values[step.outputs[0]].ndim != 3:
        return None
    return _computing(step, lambda x, *rest, **named: step.call.function(x.mT, *rest, **named).mT)


def _followed_as_elsewhere(step: Step, pair: Pair) -> Step | None:
    """The layer gets the batch norm and the ReLU that follow another call of its module."""
    if step.kinds not in (("conv",), ("linear",)):
        return None
    same = (step.call.layer, step.kinds)
    others = (
        each for each in pair.expected.steps if each is not step and (each.call.layer, each.kinds) == same
    )
    fused = next(filter(None, (list(_fusable_after(other, pair)) for other in others)), None)
    return _followed_by(step, fused, pair) if fused else None


def _fusable_after(step: Step, pair: Pair) -> Iterator[Step]:
    for kind in ("batch_norm", "relu"):
        readers = pair.expected.readers[step.outputs[0]]
        if len(readers) == 1 and readers[0].kinds == (kind,):
            step = readers[0]
            yield step


def _norm_folded_for_all_readers(step: Step, pair: Pair) -> Step | None:
    readers = pair.expected.readers[step.outputs[0]]
    norms = [each for each in readers if each.kinds == ("batch_norm",)]
    return _followed_by(step, norms[:1], pair) if step.kinds == ("conv",) and norms and readers[1:] else None


def _followed_by(step: Step, chain: list[Step], pair: Pair) -> Step:
    def compute(*args: Any, **kwargs: Any) -> torch.Tensor:
        given = {chain[0].inputs[0]: step.call.function(*args, **kwargs)}
        return pair.expected.replay(chain, given)[chain[-1].outputs[0]]

    return _computing(step, compute)


_ANY = ("eager", "fx", "script", "pt2e")
PREDICTIONS = (
    _Prediction("fx_add_alpha", ("fx",), _with_arguments("add", alpha=1)),
    _Prediction(
        "instance_norm_drops_running_stats", _ANY, _with_arguments("instance_norm", use_input_stats=True)
    ),
    _Prediction("fx_drops_in_place_statement", ("fx",), _in_place_call_dropped),
    _Prediction("reference_conv_ignores_padding_mode", ("fx",), _with_arguments("pad", mode="constant")),
    _Prediction("fuse_linear_bn_wrong_axis", ("eager", "fx"), _norm_over_last_dimension),
    _Prediction("fuse_fx_shared_conv", ("fx",), _followed_as_elsewhere),
    _Prediction("jit_folds_bn_into_shared_conv", ("script",), _followed_as_elsewhere),
    _Prediction("pt2e_folds_shared_output", ("pt2e",), _norm_folded_for_all_readers),
    _Prediction("pt2e_qat_resets_norm_arguments", ("pt2e",), _with_arguments("batch_norm", eps=1e-5)),
)


def pass_finding(pair: Pair, name: str, quantized: nn.Module) -> Finding:
    lost = [step for step in pair.partner if step.kinds and set(step.kinds).isdisjoint(pair.layer.kinds)]
    if lost and lost[0] is pair.partner[0]:  # It stood before the layer, which is not to blame.
        name = lost[0].call.layer
    computing = (
        [step for step in pair.layer.steps if step.kinds] or lost or [pair.expected.writers[pair.results[0]]]
    )
    partner = " and ".join(pair.kinds) or "result"
    message = (
        f"on the same input it is {pair.sqnr:.1f} dB from the float model's {partner}, "
        f"and off by up to {pair.error:.3g}, which rounding cannot explain"
    )
    return finding(name, computing[-1].call.name, KIND, message, _predicting(pair, _flow(quantized)))


def _predicting(pair: Pair, flows: set[str]) -> Defect | None:
    for prediction in PREDICTIONS:
        changed = [prediction.change(step, pair) for step in pair.partner]
        if any(changed) and not flows.isdisjoint(prediction.flows):
            predicted = replace(
                pair, partner=[new or old for new, old in zip(changed, pair.partner, strict=True)]
            )
            if predicted.agrees or predicted.sqnr > pair.sqnr + _NEARER_DB:
                return next(defect for defect in catalog() if defect.id == prediction.defect)
    return None


def _flow(model: nn.Module) -> set[str]:
    """The flows that may have made the model. One that was scripted afterwards has quantized modules."""
    if isinstance(model, torch.jit.ScriptModule):
        kinds = (str(vars(module)["_c"]._type()) for module in model.modules())
        return {"fx", "eager"} if any("torch.ao.nn" in kind for kind in kinds) else {"script"}
    graphs = [module.graph for module in model.modules() if isinstance(module, fx.GraphModule)]
    if any(isinstance(node.target, torch._ops.OpOverload) for graph in graphs for node in graph.nodes):
        return {"pt2e", "fx"}
    return {"fx"} if graphs else {"eager"}
