"""Words a failure as a finding, with the known defect behind it or a script that repeats it."""

import re
import tempfile

import torch

from qtest.checking.binding import Bound
from qtest.checking.result import Finding
from qtest.defects import Defect, Limit, Raises, catalog, find_excuse
from qtest.defects.symptoms import Failure
from qtest.operators.faults import Fault
from qtest.operators.program import script
from qtest.triage.text import clean

_LONGEST_MESSAGE = 300


def finding(
    layer: str, operator: str, kind: str, message: str, cause: Defect | Limit | None = None
) -> Finding:
    """`operator` may have its overload, which users do not know it by."""
    headline = re.split(r"\n| This could be because", message.strip())[0]
    fields = (layer, operator.partition(".")[0], kind, clean(headline, _LONGEST_MESSAGE))
    if isinstance(cause, Defect):
        return Finding(*fields, cause.id, cause.summary, cause.workaround or None)
    return Finding(*fields, summary=cause.reason if cause else None)


def pass_defect_raising(failure: Failure) -> Defect | None:
    """The defect of a pass whose model fails in these very words."""
    worded = (
        (defect, symptom)
        for defect in catalog("passes")
        for symptom in defect.symptoms
        if isinstance(symptom, Raises) and symptom.pattern and defect.models
    )
    return find_excuse(failure, worded, lambda predictions: False)


def write_script(bound: Bound, fault: Fault) -> str:
    """The path of a new file with a program that needs only torch, and fails as the call did."""
    with tempfile.NamedTemporaryFile("w", prefix="qtest-", suffix=".py", delete=False) as file:
        file.write(script(bound.operator, bound.case, torch.backends.quantized.engine, fault.assertion))
    return file.name
