"""Lets engines share the stages of a model, since only the last stage is made for an engine."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import nn

from qtest.generation import running
from qtest.graph import qconfigs
from qtest.graph.flows import flow
from qtest.graph.stages import Inputs, Stages

_MOST_KEPT = 8
_kept: OrderedDict[object, tuple[Stages, set[str]]] = OrderedDict()
"""The latest stages, each with the engines that have had them."""


def seed_for_all_engines(name: str) -> None:
    """Seed the global generators from the run's seed and a name, so that a test alone draws the same."""
    with running.changed(test=f"{name} {qconfigs.reduces_range()}"):
        running.seed_global_generators("cpu")


def shared_stages(flow_name: str, name: str, model: nn.Module, batches: Sequence[Inputs]) -> Stages:
    """Send a model through a flow, or only lower it if another engine has just done the rest.

    The name must stand for the same model and batches on every engine. Nothing is shared between engines
    whose qconfigs differ, if a pass has asked for the engine, or with a second try on the same engine.
    """
    engine, state = str(torch.backends.quantized.engine), running.state()
    settings, description = _settings(flow_name, engine)
    key = (
        flow_name,
        name,
        description,
        qconfigs.reduces_range(),
        state.seed,
        getattr(state.backend, "context", None),
    )
    stages, engines = _kept.get(key, (None, set()))
    if stages and stages.lower and engine not in engines:
        engines.add(engine)
        return replace(stages, lowered=stages.lower())
    with _questions_for_engine() as questions:
        stages = flow(flow_name)(model, batches, *settings)
    if not questions:
        _kept[key] = stages, {engine}
        if len(_kept) > _MOST_KEPT:
            _kept.popitem(last=False)
    return stages


@cache
def _settings(flow_name: str, engine: str) -> tuple[tuple[Any, ...], str]:
    settings = qconfigs.of_flow(flow_name)
    return settings, repr(settings)


@contextmanager
def _questions_for_engine() -> Iterator[list[int]]:
    """Collects the answers that `torch.backends.quantized.engine` gives meanwhile."""
    answers, ask = [], torch._C._get_qengine

    def watched() -> int:
        answers.append(ask())
        return answers[-1]

    torch._C._get_qengine = watched
    try:
        yield answers
    finally:
        torch._C._get_qengine = ask
