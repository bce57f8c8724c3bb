"""Sends a model through a flow, makes every assertion that applies, and accounts for known defects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import torch
from torch import fx, nn

from qtest.defects import (
    Crashes,
    Defect,
    Failure,
    Wrong,
    catalog,
    end_as_known,
    find_excuse,
    isolated,
    unsupported,
)
from qtest.defects.backends import current_backends
from qtest.generation import running
from qtest.graph import nodes
from qtest.graph.assertions import FLOAT_NOISE_DB, assert_agree
from qtest.graph.availability import require_cpu
from qtest.graph.cases import ANY_KERNELS, ModelCase
from qtest.graph.expectation import Expectation
from qtest.graph.flows import flow
from qtest.graph.predictions import AtNodes, Predicted
from qtest.graph.sharing import seed_for_all_engines, shared_stages
from qtest.graph.stages import Inputs, Stages

__tracebackhide__ = True

Quantize = Callable[[str, nn.Module, Sequence[Inputs]], Stages]
"""From a name for a model, the model and its batches to their stages."""


def cross(flow_name: str, case: ModelCase, *, share: bool = False) -> None:
    """Fail the running test unless the case is right in that flow on the current engine.

    If the model comes out just as known defects predict, and right with their workarounds, the test ends
    as an expected failure. With `share`, the engines get the same model and prepare it only once.
    """
    if defects := Trial.of(flow_name, case, share=share).judge():
        end_as_known(defects)


@dataclass(frozen=True)
class Trial:
    """One model with its values and batches, in one flow on the current engine."""

    flow: str
    case: ModelCase
    kernels: str | None
    model: nn.Module
    batches: Sequence[Inputs]
    quantize: Quantize

    @classmethod
    def of(cls, flow_name: str, case: ModelCase, *, share: bool = False) -> "Trial":
        def quantize(name: str, model: nn.Module, batches: Sequence[Inputs]) -> Stages:
            return (
                shared_stages(flow_name, name, model, batches) if share else flow(flow_name)(model, batches)
            )

        require_cpu(running.state().backend)
        kernels = case.kernels_in(flow_name)
        if kernels is None:
            raise ValueError(f"{case.name} does not apply to {flow_name}")
        if share:
            seed_for_all_engines(f"{flow_name} {case.name}")
        return cls(flow_name, case, kernels, case.model(), case.batches(), quantize)

    def judge(self) -> list[Defect]:
        """Raise what is wrong, or return the known defects that explain it, or nothing if all is right."""
        try:
            self.verify()
        except Exception as error:
            refusal = self.case.refused.get(torch.backends.quantized.engine)
            if refusal and refusal in str(error):
                unsupported(refusal)
            defect = self.excuse(error)
            if defect is None:
                raise
        else:
            return []
        if any(where.workaround for _, where in self.triggered):
            return [defect, *self._judge_workarounds()]
        return [defect]

    def verify(self, predictions: Sequence[Wrong] = ()) -> None:
        """Make every assertion, as revised by the predictions. A model that may crash runs in a child."""
        if any(_can_crash(defect, where) and where.nodes(self._traced) for defect, where in self._candidates):
            isolated(lambda: self._expectation(predictions).verify())
        else:
            self._expectation(predictions).verify()

    @property
    def triggered(self) -> list[tuple[Defect, AtNodes]]:
        """The known defects of this flow and engine whose condition the model meets."""
        return [(defect, where) for defect, where in self._candidates if where.nodes(self._traced)]

    def worked_around(self) -> "Trial":
        """The same model with each workaround that applies. Its kernels are no longer those of the case."""
        model, applied = self._traced, []
        for defect, where in self._candidates:
            if where.workaround and where.nodes(model):
                model = nodes.trace(nodes.edited(model, where.when, where.workaround), self.batches[0])
                applied.append(defect.id)
        if not applied:
            return self
        assert_agree(
            self.model, model, self.batches[0], FLOAT_NOISE_DB, "a workaround differs from the model"
        )
        case = replace(self.case, name=f"{self.case.name} around {', '.join(applied)}")
        return replace(self, case=case, kernels=self.kernels and ANY_KERNELS, model=model)

    def _judge_workarounds(self) -> list[Defect]:
        """Only a defect that has no workaround in a model may remain."""
        other = self.worked_around()
        try:
            other.verify()
        except Exception as error:
            defect = other.excuse(error)
            if defect is None or any(where.workaround for d, where in other.triggered if d is defect):
                error.add_note(f"This is {self.case.name} with the workarounds of its known defects.")
                raise error from None
            return [defect]
        return []

    def excuse(self, error: Exception) -> Defect | None:
        """The known defect that accounts for a failure of `verify`."""

        def comes_true(predictions: Sequence[Wrong]) -> bool:
            try:
                self.verify(predictions)
            except Exception as other:
                predicted = "; ".join(prediction.instead for prediction in predictions)
                error.add_note(f"Not as known ({predicted}): {other}".splitlines()[0])
                return False
            return True

        symptoms = [(defect, symptom) for defect, where in self.triggered for symptom in where.symptoms]
        return find_excuse(Failure.of(error), symptoms, comes_true)

    def _expectation(self, predictions: Sequence[Wrong]) -> Expectation:
        expected = Expectation(self.flow, self.stages, self.kernels, self.case.steps, self.case.sqnr)
        for _, where in self._candidates:
            for symptom in where.symptoms:
                if isinstance(symptom, Predicted) and any(symptom is each for each in predictions):
                    expected = symptom.revise(expected, where.nodes(self._traced))
        return expected

    @cached_property
    def stages(self) -> Stages:
        return self.quantize(self.case.name, self.model, self.batches)

    @cached_property
    def _traced(self) -> fx.GraphModule:
        try:
            return nodes.trace(self.model, self.batches[0])
        except fx.proxy.TraceError:  # TorchScript takes models that FX cannot trace. They meet no condition.
            return fx.symbolic_trace(nn.Identity())

    @property
    def _candidates(self) -> list[tuple[Defect, AtNodes]]:
        backends = current_backends()
        return [(defect, where) for defect, where in _in_flow(self.flow) if backends & set(defect.backends)]


@cache
def _in_flow(flow_name: str) -> list[tuple[Defect, AtNodes]]:
    return [
        (defect, where)
        for defect in (*catalog("passes"), *catalog("kernels"))
        for where in defect.models
        if isinstance(where, AtNodes) and where.applies_to(flow_name)
    ]


def _can_crash(defect: Defect, where: AtNodes) -> bool:
    return defect.corrupts or any(isinstance(symptom, Crashes) for symptom in where.symptoms)
