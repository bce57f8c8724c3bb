"""Runs a check in a child process, and again in a new one if a kernel kills that."""

import gc
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from qtest.checking.binding import Records
from qtest.checking.comparison import Comparison
from qtest.checking.findings import finding
from qtest.checking.inputs import Subject, to_evaluation
from qtest.checking.judging import Judge
from qtest.checking.position import Position, ending
from qtest.checking.result import Finding, Result, UsageError
from qtest.defects import Crashed, Crashes, Raises, isolated
from qtest.graph.calls import Batch, Call, watch

ENDLESS = 2_000_000
"""Seconds. A check takes as long as its batches do, and each kernel has a time limit of its own."""
_ALLOCATIONS_PER_COLLECTION = 700

Progress = Callable[[str], None]


def supervise(subject: Subject, progress: Progress = lambda text: None) -> Result:
    """After a crash, each call of that operator is first tried in a process of its own."""
    position, records = Position(), Records(subject.operators)
    crashes: dict[str, Finding] = {}
    while True:
        try:
            result = isolated(
                partial(_examine, subject, Judge(records, position, crashes), progress), ENDLESS
            )
        except Crashed as crash:
            if (place := position.last()) is None:
                raise UsageError(f"the process ended with {crash} before the quantized model ran") from None
            is_new = place.inside and place.operator not in crashes
            message = ending(crash) if place.inside else f"{ending(crash)} after this call had returned"
            crashes[place.operator] = finding(place.layer, place.operator, Crashes.label, message)
            if is_new:
                continue
            note = "The check ended at the crash, and no other call is counted."
            result = Result(torch.backends.quantized.engine, notes=[note], cut_short=True)
        repeated = {each.op for each in result.findings if each.kind == Crashes.label}
        once = [each for each in crashes.values() if each.op not in repeated]
        return replace(result, findings=[*result.findings, *once])


def _examine(subject: Subject, judge: Judge, progress: Progress) -> Result:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    warnings.simplefilter("ignore")
    # Torch's pytree functions leave tensors in reference cycles. With the rest frozen, collecting is cheap.
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    to_evaluation(subject.quantized)
    comparison = None
    if subject.float_model is not None:
        to_evaluation(subject.float_model)
        comparison = Comparison(subject.quantized, subject.float_model, judge)
    stops: dict[tuple[str, str], Finding] = {}
    for number, batch in enumerate(subject.batches(), 1):
        gc.collect()
        if comparison:
            comparison.run_float_model(batch, number)
        try:
            output = _run_judged(subject, batch, judge, lambda layer: progress(f"batch {number}, {layer}"))  # noqa: B023
        except Exception as error:
            stop = _stop(error, judge, number, is_float_right=comparison is not None)
            stops.setdefault((stop.layer, stop.op), stop)
            continue
        if comparison:
            progress(f"batch {number}, comparing with the float model")
            comparison.add(batch, output)
    known = {(each.layer, each.op) for each in judge.findings}
    findings = [*judge.findings, *(stop for place, stop in stops.items() if place not in known)]
    result = Result(torch.backends.quantized.engine, None, judge.checked, dict(judge.unchecked), findings)
    if comparison is None:
        return result
    return replace(
        result,
        sqnr=comparison.sqnr,
        findings=comparison.findings(findings),
        layers=comparison.ranking.layers(),
        notes=comparison.notes(),
        cut_short=bool(comparison.trouble),
    )


def _run_judged(subject: Subject, batch: Batch, judge: Judge, progress: Progress) -> object:
    def execute(call: Call) -> object:
        progress(call.layer)
        return judge.run(call)

    def note_thread(*_: object) -> None:
        """Calls are caught in one thread only, so what another one runs is unknown."""
        sys.setprofile(None)
        judge.unchecked["a thread that the model started"] += 1

    judge.start_batch()
    threading.setprofile(note_thread)
    try:
        return watch(subject.quantized, batch.map(torch.clone), execute)
    finally:
        threading.setprofile(None)


def _stop(error: Exception, judge: Judge, number: int, is_float_right: bool) -> Finding:
    """The finding for an error that ended a batch. Without a float model, the batch may be to blame."""
    message, place = f"{type(error).__name__}: {error}".strip(), judge.position.last()
    lacks_kernel = isinstance(error, Crashed) or "Could not run" in message
    if judge.refusal and (is_float_right or lacks_kernel):
        return judge.refusal
    if is_float_right and place:
        return finding(place.layer, place.operator, Raises.label, message)
    where = f" at {place.layer}" if place else ""
    raise UsageError(f"the quantized model fails on batch {number}{where}: {message}") from error
