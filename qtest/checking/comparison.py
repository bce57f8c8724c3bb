"""What a check learns from the float model: the SQNR, faults of the passes, and layers' costs and names."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from qtest.checking.judging import Judge
from qtest.checking.pass_faults import pass_finding
from qtest.checking.ranking import Ranking, shown
from qtest.checking.result import Finding, UsageError
from qtest.graph.calls import Batch, Call, tensors_in, watch
from qtest.graph.kinds import PRODUCTS, kinds
from qtest.graph.pairing import Pairing, pair_layers
from qtest.graph.pairs import Pair, decibels, energies
from qtest.graph.tape import record
from qtest.triage.wording import count

WORK_BUDGET = 6e11
"""Arithmetic for the layer-by-layer comparison, which takes about 20 CPU seconds."""
MOST_BATCHES = 8

_WORK_PER_CALL, _WORK_PER_ELEMENT = 4e6, 16


@dataclass
class _Work:
    """Estimates the arithmetic of ranking: for each costly layer, the rest of the model runs once more."""

    total: float = 0.0
    products: int = 1

    def run(self, call: Call) -> Any:
        result = call.run()
        made, given = tensors_in(result)[:1], tensors_in(call.args)
        work = _WORK_PER_CALL
        if made and given and (computes := kinds(call)):
            work += _WORK_PER_ELEMENT * made[0].numel()
            if computes[0] in PRODUCTS:
                is_weighted = computes[0] in ("conv", "linear") and len(given) > 1
                summed = given[1].shape[1:] if is_weighted else given[-2:][0].shape[-1:]
                work += 2 * made[0].numel() * math.prod(summed)
                self.products += 1
        self.total += work * self.products
        return result


class Comparison:
    def __init__(self, quantized: nn.Module, float_model: nn.Module, judge: Judge) -> None:
        self.ranking = Ranking()
        self.trouble = ""
        self._quantized, self._float_model, self._judge = quantized, float_model, judge
        self._paths = {path for path, _ in float_model.named_modules()}
        self._findings: dict[str, Finding] = {}
        self._names: dict[str, str] = {}
        self._unpaired: set[str] = set()
        self._wanted: list[torch.Tensor] = []
        self._signal = self._noise = self._work = self._spent = 0.0
        self._batches = self._compared = 0
        self._rows = ""

    def run_float_model(self, batch: Batch, number: int) -> None:
        """Comes first, since a batch that the float model refuses says nothing about the other model."""
        work = _Work()
        try:
            self._wanted = tensors_in(watch(self._float_model, batch.map(torch.clone), work.run))
        except Exception as error:
            raise UsageError(
                f"the float model fails on batch {number}: {type(error).__name__}: {error}"
            ) from error
        self._work = work.total

    def add(self, batch: Batch, output: Any) -> None:
        """`output` is the quantized model's for the batch that the float model has just run."""
        got = [each.dequantize() if each.is_quantized else each for each in tensors_in(output)]
        signal, noise = energies(self._wanted, got)
        self._signal, self._noise = self._signal + signal, self._noise + noise
        self._batches += 1
        if not (self._judge.checked or self._judge.unchecked):
            return
        try:
            if not self._compared:
                self._compare_layers(self._affordable_part(batch))
            elif self._compared < MOST_BATCHES and self._spent + self._work <= WORK_BUDGET:
                self._compare_layers(batch)
        except UsageError:
            raise
        except Exception as error:  # A model may do anything, and what its kernels showed must not be lost.
            self.trouble = (
                f"The layers could not be compared with the float model: {type(error).__name__}: {error}"
            )

    @property
    def sqnr(self) -> float | None:
        has_figure = (self._signal or self._noise) and not self._judge.has_stood_in
        return shown(decibels(self._signal, self._noise)) if has_figure else None

    def findings(self, of_kernels: list[Finding]) -> list[Finding]:
        """Those of the kernels under the float model's names, and then those of the passes."""
        renamed = [replace(each, layer=self._names.get(each.layer, each.layer)) for each in of_kernels]
        return [*renamed, *self._findings.values()]

    def notes(self) -> list[str]:
        notes = [self.trouble] if self.trouble else []
        if self._rows or 0 < self._compared < self._batches:
            part = self._rows or f"the first {self._compared} of {self._batches} batches"
            notes.append(f"Layers are compared with the float model and ranked on {part}.")
        if self._batches and not (self._signal or self._noise):
            notes.append("The two models have no outputs of one shape to compare, so there is no SQNR.")
        if left_out := sorted(self._unpaired | self.ranking.unranked):
            listed = ", ".join(left_out[:5]) + (", ..." if len(left_out) > 5 else "")
            notes.append(f"Not compared with the float model: {count(len(left_out), 'layer')} ({listed}).")
        return notes

    def _affordable_part(self, batch: Batch) -> Batch:
        """The batch, or as many of its first rows as the budget allows, if both models take those."""
        rows = max((len(each) for each in batch.tensors()[:1] if each.ndim), default=1)
        kept = max(1, int(rows * WORK_BUDGET / self._work)) if self._work > WORK_BUDGET else rows
        if kept == rows or self._judge.has_stood_in:
            return batch
        part = batch.map(lambda tensor: tensor[:kept] if tensor.shape[:1] == (rows,) else tensor)
        try:
            for model in (self._float_model, self._quantized):
                watch(model, part.map(torch.clone))
        except Exception:
            return batch
        self._rows = f"the first {kept} of the first batch's {rows} rows"
        return part

    def _compare_layers(self, batch: Batch) -> None:
        self._compared += 1
        self._spent += self._work
        self._judge.start_batch()
        pairing = pair_layers(
            record(self._float_model, batch), record(self._quantized, batch, self._judge.rerun)
        )
        if self._wanted and not (self._signal or self._noise or pairing.pairs):
            raise UsageError("the float model shares no layer and no output with the quantized model")
        self._note_names(pairing)
        for pair in pairing.differing:
            found = pass_finding(pair, self._name(pair), self._quantized)
            self._findings.setdefault(found.layer, found)
        if not self._judge.has_stood_in:
            self.ranking.add(pairing, self._name)

    def _name(self, pair: Pair) -> str:
        """A fused module has the name that the quantized model gives it, if the float model has that too."""
        own = pair.layer.steps[-1].call.layer if pair.layer.steps else ""
        return own if own and own in self._paths and pair.name.startswith(f"{own}.") else pair.name

    def _note_names(self, pairing: Pairing) -> None:
        covered = set()
        for pair in pairing.pairs:
            steps, _ = pairing.with_conversions(pair)
            covered.update(steps)
            for step in steps:
                if step in pair.layer.steps or step.call.layer not in self._paths:
                    self._names.setdefault(step.call.layer, self._name(pair))
        lost = (
            step for step in pairing.actual.steps if step.is_quantized and step.kinds and step not in covered
        )
        self._unpaired.update(step.call.layer for step in lost)
