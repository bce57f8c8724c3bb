"""The one way to excuse a failure. Operator samples, models and blocks of a test all come through here."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, TypeVar

from qtest.defects.backends import current_backends
from qtest.defects.record import Defect, Limit
from qtest.defects.symptoms import Failure, Symptom, Wrong
from qtest.generation.running import label, state

Cause = TypeVar("Cause", bound=Defect | Limit)


def find_excuse(
    failure: Failure,
    triggered: Iterable[tuple[Cause, Symptom]],
    comes_true: Callable[[Sequence[Wrong]], bool],
) -> Cause | None:
    """The defect or limit that accounts for a failure on the current backend, of those that were triggered.

    Its symptom must cover the failure, a defect must reproduce here, and what the symptom predicts must
    be so. ``comes_true`` judges predictions: each alone, and then all together, as defects can compound.
    """
    standing = [
        (cause, symptom) for cause, symptom in triggered if symptom.covers(failure) and _applies(cause)
    ]
    predictions = []
    for cause, symptom in standing:
        if isinstance(symptom, Wrong) and symptom.predicts:
            if comes_true([symptom]):
                return cause
            predictions.append((cause, symptom))
    if len(predictions) > 1 and comes_true([symptom for _, symptom in predictions]):
        return predictions[0][0]
    return next((cause for cause, symptom in standing if (cause, symptom) not in predictions), None)


def _applies(cause: Defect | Limit) -> bool:
    from qtest.defects.replay import is_live  # Reading the records must not cost the import of torch.

    if isinstance(cause, Limit):
        return cause.backends is None or not current_backends().isdisjoint(cause.backends)
    return any(is_live(cause, backend) for backend in current_backends())


@contextmanager
def known(*defects: Defect, when: bool = True, instead: Callable[[], object] | None = None) -> Iterator[None]:
    """Ends the test as an expected failure if the block shows one of the defects on the current backend.

    That takes the trigger (``when``), one of the defect's symptoms, and its replay failing here too.
    ``instead`` asserts what torch does in place of the right thing; a symptom that predicts needs it.
    A block that passes lets the test go on, so the check returns by itself once torch is fixed.
    """
    __tracebackhide__ = True
    try:
        yield
    except Exception as error:
        triggered = [(defect, symptom) for defect in defects if when for symptom in defect.symptoms]
        defect = find_excuse(Failure.of(error), triggered, lambda _: instead is not None)
        if defect is None:
            raise
        if instead:
            instead()
        end_as_known([defect])


def label_known(defects: Iterable[Defect]) -> None:
    """Adds to the running test's result that it met these defects, with what a report says of each."""
    records = json.loads(str(dict(state().properties).get("defect_records", "[]")))
    by_id = {record["id"]: record for record in records}
    for defect in defects:
        by_id[defect.id] = {
            field: getattr(defect, field) for field in ("id", "summary", "severity", "workaround")
        }
    label(known_defect=", ".join(sorted(by_id)), defect_records=json.dumps(list(by_id.values())))


def end_as_known(defects: Sequence[Defect]) -> NoReturn:
    """Ends the running test as an expected failure. The defects are those that `find_excuse` gave."""
    import pytest

    __tracebackhide__ = True
    label_known(defects)
    reason = "; ".join(f"known defect {defect.id}: {defect.summary}" for defect in dict.fromkeys(defects))
    # Unlike pytest.xfail, this spares pytest the rendering of a traceback that nobody sees.
    raise pytest.xfail.Exception(reason, pytrace=False) from None


def unsupported(reason: str) -> NoReturn:
    """Skips the running test, because its backend does not offer what it tests. Reports count these apart."""
    import pytest

    __tracebackhide__ = True
    pytest.skip(f"unsupported: {reason}")
