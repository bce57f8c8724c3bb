"""The records' own samples, caught as a model's calls are, must bind to their records again."""

import torch

from qtest.catalog.operators import all_operators
from qtest.checking.binding import Records
from qtest.checking.judging import Judge
from qtest.checking.position import Position
from qtest.defects import isolated
from qtest.graph.calls import Dispatching
from qtest.operators.axes import Axes
from qtest.operators.execution import execute
from qtest.operators.program import program


def judge_typical_samples():
    records, engine, checked, unexplained = Records(()), torch.backends.quantized.engine, [], []
    for operator in all_operators():
        if (
            operator.call.startswith("torch.ops.")
            and operator.is_on(engine)
            and "unpack" not in operator.name
        ):
            judge = Judge(records, Position(), ())
            with torch.no_grad():
                execute(program(operator, Axes(operator, seed=0).typical), around=Dispatching(judge.run, str))
            unexplained += [(operator.name, each.message) for each in judge.findings if not each.defect]
            if judge.checked and operator.name.partition(".")[0] not in judge.unchecked:
                checked.append(operator.name)
    return checked, unexplained


def test_no_right_sample_is_a_finding():
    checked, unexplained = isolated(judge_typical_samples)
    assert unexplained == []
    assert len(checked) > 150
    assert {"quantized::embedding_bag_4bit", "quantized::conv_transpose1d", "quantized::add.Scalar2"} <= set(
        checked
    )
