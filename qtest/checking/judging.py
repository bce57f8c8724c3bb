"""Carries out a model's calls, and judges each quantized one against its record's reference."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from qtest.checking.binding import Bound, Records
from qtest.checking.findings import finding, pass_defect_raising, write_script
from qtest.checking.position import Position, ending
from qtest.checking.result import Finding
from qtest.checking.stand_ins import as_tensors, real_values
from qtest.defects import Crashed, Limit, Mutates, Wrong, isolated
from qtest.defects.symptoms import Failure
from qtest.graph.calls import Call, Dispatching, tensors_in
from qtest.operators import Refused, Rounded
from qtest.operators.compare import compare
from qtest.operators.excuses import Excuses
from qtest.operators.execution import describe
from qtest.operators.faults import Fault

MOST_SCRIPTS = 10
"""A script holds its call's tensors as text, which takes megabytes for a large layer."""

_COMPUTING_NOTHING = (
    *("q_scale", "q_zero_point", "q_per_channel", "qscheme", "int_repr", "is_", "sym_", "size", "dim"),
    *("empty", "_empty", "new_empty", "_has_compatible"),
)
"""Beginnings of the operators that only describe or allocate a tensor."""
_MADE_OF_OTHERS = ("CompositeImplicitAutograd", "CompositeExplicitAutograd")


class Judge:
    """`run` carries out one call. The operators in `crashing` have killed an earlier process.

    Where a kernel crashes or raises, the reference's result takes its place, and the model runs on.
    """

    def __init__(self, records: Records, position: Position, crashing: Container[str]) -> None:
        self.checked = 0
        self.unchecked: Counter[str] = Counter()
        self.has_stood_in = False
        self.refusal: Finding | None = None
        """The last call, if it raised and nothing could stand in for it."""
        self._findings: dict[tuple[str, str, str, str | None], Finding] = {}
        self._records = records
        self.position = position
        self._crashing = crashing
        self._faulty_layers: set[str] = set()
        self._overwriting_layers: set[str] = set()
        self._overwritten: dict[int, tuple[torch.Tensor, Call, Bound, Fault]] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    def start_batch(self) -> None:
        self._overwritten.clear()

    def run(self, call: Call) -> Any:
        self.refusal = None
        self._report_overwritten(call)
        if not call.is_quantized or call.operator.startswith(_COMPUTING_NOTHING):
            return self.position.run(call)
        bound, expected = self._expectation(call)
        if bound is None and (key := _composite_key(call)):
            return self._run_parts(call, key)
        try:
            result = self._run_kernel(call)
        except Exception as error:
            return self._stand_in(call, bound, expected, error)
        if bound is None:
            self.unchecked[call.name.partition(".")[0]] += 1
        else:
            self.checked += 1
            self._judge(call, bound, expected, result)
        return result

    def rerun(self, call: Call) -> Any:
        """Carries out a call of a later run. Only a layer that has gone wrong before is looked at again."""
        if call.layer in self._overwriting_layers:
            copied = tree_map_only(torch.Tensor, torch.clone, (call.args, call.kwargs))
            call.args, call.kwargs = copied
        if call.layer not in self._faulty_layers:
            return self.position.run(call)
        counts = self.checked, self.unchecked.copy()
        try:
            return self.run(call)
        finally:
            self.checked, self.unchecked = counts

    def _expectation(self, call: Call) -> tuple[Bound | None, Any]:
        """A call that a record's reference cannot take has no record."""
        try:
            with np.errstate(all="ignore"):
                bound = self._records.bind(call)
                expected = bound and bound.operator.reference(**bound.case.arguments)
        except Exception:
            return None, None
        return (None, None) if isinstance(expected, Refused) else (bound, _with_free_ties(expected))

    def _run_parts(self, call: Call, key: Any) -> Any:
        """An operator with no kernel of its own, such as relu6, is judged by the calls that it makes."""

        def run_part(part: Call) -> Any:
            result = self.run(part)
            call.meant = call.meant if part.meant is None else part.meant
            return result

        with Dispatching(run_part, lambda _: call.layer):
            return call.function._op_dk(key, *call.args, **call.kwargs)

    def _run_kernel(self, call: Call) -> Any:
        if call.name in self._crashing:
            try:
                isolated(lambda: self.position.run(call) is None)
            except Crashed as crash:
                raise Crashed(ending(crash)) from None
        return self.position.run(call)

    def _judge(self, call: Call, bound: Bound, expected: Any, result: Any) -> None:
        got = bound.described(result)
        with np.errstate(all="ignore"):
            wrong = compare(got, expected)
        if wrong:
            fault = Fault(bound.case, Failure(Wrong, wrong.message, wrong.steps), wrong.assertion, got)
            if self._report(call, bound, fault):
                call.meant = real_values(expected, got)
        self._note_overwritten(call, bound)

    def _note_overwritten(self, call: Call, bound: Bound) -> None:
        inputs = {
            name: given
            for name, given in bound.given.items()
            if name not in bound.operator.writes and any(given is each for each in tensors_in(call.args))
        }
        for name, given in inputs.items():
            if changed := compare(describe(given), bound.case[name], name):
                fault = Fault(bound.case, Failure(Mutates, changed.message), changed.assertion)
                self._overwritten[id(given)] = given, call, bound, fault
                self._overwriting_layers.add(call.layer)

    def _report_overwritten(self, call: Call) -> None:
        """A kernel that writes over its input does harm only if the model reads that input again."""
        for tensor in tensors_in([call.args, call.kwargs]) if self._overwritten else ():
            if overwritten := self._overwritten.pop(id(tensor), None):
                self._report(*overwritten[1:])

    def _stand_in(self, call: Call, bound: Bound | None, expected: Any, error: Exception) -> Any:
        failure = Failure.of(error)
        if bound:
            self.checked += 1
            self._report(call, bound, Fault(bound.case, failure))
        substitute = as_tensors(expected[0] if bound and bound.returned else expected)
        if substitute is None:
            cause = pass_defect_raising(failure)
            self.refusal = finding(call.layer, call.name, failure.kind.label, failure.message, cause)
            raise error
        self.has_stood_in = True
        return substitute

    def _report(self, call: Call, bound: Bound, fault: Fault) -> bool:
        """Whether it is a finding. An engine's stated limit excuses another result, but not a lost one."""
        with np.errstate(all="ignore"):
            cause = Excuses(bound.operator).find(fault) or pass_defect_raising(fault.failure)
        if isinstance(cause, Limit) and fault.failure.kind is Wrong:
            return False
        found = finding(call.layer, call.name, fault.failure.kind.label, fault.failure.message, cause)
        key = found.layer, found.op, found.kind, found.defect
        if key not in self._findings:
            if cause is None and sum(bool(each.script) for each in self._findings.values()) < MOST_SCRIPTS:
                found = replace(found, script=write_script(bound, fault))
            self._findings[key] = found
        self._faulty_layers.add(call.layer)
        return True


def _composite_key(call: Call) -> Any:
    def has_kernel(key: str) -> bool:
        return bool(torch._C._dispatch_has_kernel_for_dispatch_key(call.name, key))

    if (
        not call.name.startswith("aten::")
        or call.takes_torchao
        or has_kernel("QuantizedCPU")
        or has_kernel("CPU")
    ):
        return None
    return next((torch._C._dispatch_key_parse(key) for key in _MADE_OF_OTHERS if has_kernel(key)), None)


def _with_free_ties(expected: Any) -> Any:
    """For a model, either side of a tie is ordinary rounding."""
    if isinstance(expected, list):
        return [_with_free_ties(each) for each in expected]
    return replace(expected, steady_ties=False) if isinstance(expected, Rounded) else expected
