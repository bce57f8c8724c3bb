"""Models and batches as users have them."""

import json
import subprocess
import sys
import weakref
from collections import UserDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

import qtest
from qtest.checking.render import as_json
from qtest.graph.cases import Net
from tests.check.models import perceptron


@dataclass
class Output:
    scores: torch.Tensor
    extras: dict


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.drop, self.head = nn.Embedding(30, 16), nn.Dropout(0.5), nn.Linear(16, 4)

    def forward(self, ids, mask=None):
        scores = self.head(self.drop(self.table(ids)))
        if mask is not None:
            scores = scores.masked_fill(mask[..., None] == 0, -torch.inf)
        return Output(scores, {"best": scores.argmax(-1), "name": "encoder"})


def test_every_form_of_batch_is_taken_and_the_models_are_left_alone():
    model, ids, mask = Encoder(), torch.randint(30, (2, 6)), torch.tensor([[1] * 6, [1] * 3 + [0] * 3])
    batches = [ids, (ids, mask), [ids], {"ids": ids}, UserDict(mask=mask, ids=ids)]
    result = qtest.check(tq.quantize_dynamic(model), batches, model)
    assert (result.status, result.checked, [each.layer for each in result.layers]) == ("pass", 5, ["head"])
    assert 30 < result.sqnr < 60
    assert model.training


@pytest.mark.parametrize(
    "change, message",
    [
        ({"batches": torch.ones(2, 16)}, r"list of batches, not a Tensor: put a single batch in \[ \]"),
        ({"batches": []}, "there are no batches"),
        ({"batches": ["text"]}, "batch 1 must be a tensor, a tuple of arguments or a dict"),
        ({"batches": [torch.ones(2, 5)]}, "the float model fails on batch 1: RuntimeError: mat1 and mat2"),
        ({"batches": [torch.ones(2, 5)], "float_model": None}, "the quantized model fails on batch 1 at 0: "),
        ({"batches": [{"y": 1}], "float_model": None}, "fails on batch 1: TypeError"),
        (dict.fromkeys(("quantized", "float_model"), nn.ReLU()), "quantize a copy"),
        ({"float_model": nn.Linear(16, 3)}, "shares no layer and no output"),
        ({"batches": (1 / n for n in [0])}, "reading batch 1 failed: ZeroDivisionError"),
        ({"quantized": None}, "the quantized model must be a torch.nn.Module, not None"),
        ({"float_model": nn.Linear(1, 1, device="meta")}, "the float model is on meta"),
    ],
)
def test_bad_usage_is_refused_by_name(change, message):
    given = dict(zip(("quantized", "batches", "float_model"), perceptron("eager_dynamic"), strict=True))
    with pytest.raises(ValueError, match=message):
        qtest.check(**given | change)


@pytest.mark.parametrize("x", [torch.zeros(0, 16), torch.zeros(2, 16), torch.full((2, 16), torch.nan)])
def test_degenerate_batches_give_valid_json(x):
    quantized, _, model = perceptron()
    report = json.loads(as_json([qtest.check(quantized, [x], model)]), parse_constant=pytest.fail)
    assert report["backends"][0]["checked"] == 5


def test_a_model_that_works_in_another_thread_does_not_pass():
    model = Net(
        lambda m, x: ThreadPoolExecutor().submit(m.b, m.a(x)).result(), a=nn.Linear(4, 4), b=nn.Linear(4, 4)
    )
    assert qtest.check(tq.quantize_dynamic(model), [torch.randn(2, 4)]).status == "incomplete"


def test_a_model_that_cannot_run_twice_keeps_its_checked_calls_and_does_not_pass():
    quantized, batches, model = perceptron()
    tickets = [None]
    model.register_forward_pre_hook(lambda *_: tickets.pop())
    result = qtest.check(quantized, batches, model)
    assert (result.status, result.checked) == ("incomplete", 5)
    assert "could not be compared with the float model: IndexError" in result.notes[0]


def test_no_batch_is_kept_once_it_is_checked():
    quantized, _, model = perceptron()

    def batches():
        seen = []
        model.register_forward_pre_hook(lambda _, inputs: seen.append(weakref.ref(inputs[0])))
        quantized.register_forward_pre_hook(lambda _, inputs: seen.append(weakref.ref(inputs[0])))
        for _ in range(12):
            yield torch.randn(4, 16)
            assert sum(each() is not None for each in seen) <= 4

    assert qtest.check(quantized, batches(), model).checked == 60


def test_check_is_the_function_whatever_came_first_and_costs_no_torch():
    source = (
        "import sys, qtest.cli.check, qtest; from qtest import check;"
        "assert check is qtest.check and check.__name__ == 'check' and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", source], check=True)
