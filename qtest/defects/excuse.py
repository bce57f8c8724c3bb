"""Lets one known defect, and no other failure, through a block of a test."""

from collections.abc import Iterator
from contextlib import contextmanager

import qtest
from qtest.defects.record import Defect
from qtest.defects.symptoms import Failure


@contextmanager
def known(defect: Defect, *, when: bool = True) -> Iterator[None]:
    """Ends the test as an expected failure if the block shows ``defect`` on the current engine.

    That takes the defect's trigger (``when``), one of its symptoms, and its replay failing here too.
    A block that passes lets the test go on, so the check returns by itself once torch is fixed.
    """
    # Reading the records must not cost these imports.
    import pytest
    import torch

    from qtest.defects.replay import is_live

    __tracebackhide__ = True
    try:
        yield
    except Exception as error:
        failure = Failure.of(error)
        shown = when and any(symptom.covers(failure) for symptom in defect.symptoms)
        if not (shown and is_live(defect, torch.backends.quantized.engine)):
            raise
        qtest.label(known_defect=defect.id)
        # Unlike pytest.xfail, this spares pytest the rendering of a traceback that nobody sees.
        raise pytest.xfail.Exception(f"known defect {defect.id}: {defect.summary}", pytrace=False) from None
