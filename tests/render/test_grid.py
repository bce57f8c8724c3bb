"""The operator grid agrees with the rest of the page."""

import pytest

from qtest.triage.incidents.tally import tally
from qtest.triage.model.results import Error, Outcome, Try
from qtest.triage.render.engines import defects_met
from qtest.triage.render.html.grid import operator_grid
from tests.render.reports import PASSED, REFUSED, WRONG, failed, operator_results, report_of

TEST = "test_ops.py::test_add_x86"


def states(results):
    report = report_of(results)
    configs = tally(report.run)
    grid = operator_grid(configs, report.failures, defects_met(configs))
    return {f"{op}_{backend}": cell.state for op, cells in grid.rows for backend, cell in cells.items()}


@pytest.mark.parametrize(
    ("tries", "defect", "state"),
    [
        ([PASSED], None, "passed"),
        ([failed("KeyError")], WRONG, "failed"),
        ([failed("KeyError"), PASSED], None, "flaky"),
        ([Try(Outcome.XFAILED)], None, "expected failure"),
        ([Try(Outcome.XFAILED)], WRONG, "silent wrong result"),
        ([PASSED], REFUSED, "refusal"),
        ([Try(Outcome.SKIPPED, reason="unsupported: no kernel")], None, "unsupported"),
        ([Try(Outcome.SKIPPED, reason="slow")], None, "skipped"),
    ],
)
def test_each_state(tries, defect, state):
    results = operator_results(add_x86=tries, defects={"add_x86": defect} if defect else None)
    assert states(results) == {"add_x86": state}


def test_an_order_dependent_failure_is_no_flake():
    results = operator_results(add_x86=[failed("KeyError"), PASSED])
    results.polluters[TEST] = ("test_ops.py::test_other",)
    assert states(results) == {"add_x86": "order-dependent"}


@pytest.mark.parametrize(
    ("outcome", "state"), [(Outcome.CRASHED, "crashed"), (Outcome.TIMED_OUT, "timed out"), (None, "missing")]
)
def test_a_test_that_never_labelled_itself_is_placed_by_its_name(outcome, state):
    results = operator_results(relu_x86=[PASSED], add_relu_x86=[PASSED], add_relu_qnnpack=[PASSED])
    test = "test_ops.py::TestAdd::test_layouts_add_relu_x86"
    results.expected.add(test)
    if outcome:
        results.add(test, Try(outcome, errors=(Error("It died"),)))
    assert states(results) == {"relu_x86": "passed", "add_relu_x86": state, "add_relu_qnnpack": "passed"}


def test_an_unrelated_failure_is_not_placed():
    results = operator_results(add_x86=[PASSED])
    results.add("test_cart.py::test_add", failed("KeyError"))
    assert states(results) == {"add_x86": "passed"}
