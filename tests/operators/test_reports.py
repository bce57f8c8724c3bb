"""What users see: the failure's text, its script, the census and the manual's example."""

import re
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from qtest import Backend
from qtest.defects import isolated
from qtest.defects.replay import Status, replay
from qtest.operators import Operator, Refused
from qtest.operators.census import Checked, listed, reached
from qtest.operators.message import failure_message
from qtest.operators.program import script
from qtest.operators.suite import Checker
from tests.docs import blocks
from tests.operators.toys import GAIN, RIGHT, spoiled, verdict_of


def message_of(operator):
    return failure_message(operator, Backend("vendor", engine="fbgemm"), verdict_of(operator).faults)


@pytest.mark.parametrize(
    ("axis", "wrong"),
    [
        ("values", spoiled("gain < 0")),
        ("values", spoiled("gain < 0", "zero_point += 1")),
        ("values", replace(GAIN, call=f"y = {RIGHT}\nx.fill_(0)\ny")),
        ("layouts", spoiled("not x.is_contiguous()")),
        ("reuse", spoiled("cache", prepare="cache = []", siblings=["cache.append(1)"])),
    ],
)
def test_the_script_fails_with_the_fault_and_passes_without(axis, wrong):
    fault = verdict_of(wrong, axis).faults[0]

    def run(operator):
        isolated(partial(exec, script(operator, fault.case, "fbgemm", fault.assertion), {}))

    run(replace(wrong, call=RIGHT))
    with pytest.raises(AssertionError):
        run(wrong)


def test_the_message_names_everything_and_shows_the_smallest_sample():
    message = message_of(spoiled("True"))
    headline = (
        r"toy::gain on vendor, sample \[typical\]: wrong result: result.int_repr\(\)\[.*off by [\d.]+ steps"
    )
    assert re.match(headline, message)
    assert "To reproduce sample [shape=ones]" in message
    assert "qtest" not in message


def test_a_script_says_that_it_lacks_its_backends_context():
    backend = Backend("vendor", context=torch.no_grad)
    message = failure_message(GAIN, backend, verdict_of(spoiled("True")).faults)
    assert "# The script lacks the `context` of the backend vendor" in message
    assert "lacks" not in message_of(spoiled("True"))


def test_a_backend_on_another_device_is_refused():
    with pytest.raises(pytest.fail.Exception, match="vendor is on meta"):
        Checker().check(GAIN, "values", Backend("vendor", device="meta"))


def test_shared_samples_are_judged_anew_for_a_backend_that_answers_otherwise():
    operator = spoiled("hasattr(torch, 'faulty') and gain < 0")
    with closing(Checker(share_samples=True)) as checker:
        checker.check(operator, "values", Backend("right"))
        with patch.object(torch, "faulty", create=True), pytest.raises(AssertionError, match="gain=-2"):
            checker.check(operator, "values", Backend("wrong"))


def test_a_long_script_goes_to_a_file(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("qtest.operators.message.LONGEST_INLINE_SCRIPT", 100)
    path = Path(message_of(spoiled("True")).rpartition("python ")[2])
    assert "assert_close" in path.read_text()


def test_the_census_counts_only_what_is_dispatched_and_right():
    def flip(name, call, axis):
        def reference(x):
            return replace(x, values=x.values[:, ::-1] if axis == 1 else x.values[::-1])

        return Operator(
            name=name, call=call, sample=lambda draw: {"x": draw.quantized((3, 4))}, reference=reference
        )

    assert "aten::flip" in listed("aten")
    assert reached([flip("aten::flip", "x.flip(1)", axis=1)]) == {"aten::flip": Checked.RESULT}
    assert reached([flip("aten::flip", "x.flip(1)", axis=0)]) == {}
    refused = replace(flip("aten::flip", "x.flip(7)", axis=1), reference=lambda x: Refused())
    assert reached([refused]) == {"aten::flip": Checked.REFUSAL}
    assert "aten::flip" not in reached(
        [flip("aten::flip", "x.index_select(0, torch.tensor([2, 1, 0]))", axis=0)]
    )


def test_the_manuals_operator_passes_outside_the_repository_and_a_crash_is_one_failure(tmp_path):
    example = blocks("docs/operators.md", "python")[0]
    crashing = example.replace("mylib", "crashing").replace(
        "    return torch.quantize", "    x.numel() or __import__('os').abort()\n    return torch.quantize"
    )
    (tmp_path / "test_crashing.py").write_text(crashing)
    (tmp_path / "test_manual.py").write_text(example)
    command = [sys.executable, "-m", "pytest", "-q", "-k", "fbgemm", "-p", "no:cacheprovider"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 failed, 4 passed" in output
    assert "crashing::scaled_relu on fbgemm, sample [shape=empty]: crash: SIGABRT" in output


@pytest.mark.skipif("qnnpack" not in torch.backends.quantized.supported_engines, reason="needs QNNPACK")
def test_the_manuals_defect_has_a_sound_replay():
    names = {}
    exec(blocks("docs/operators.md", "python")[1], names)
    assert replay(names["clamp_scrambles"], "qnnpack").status in (Status.REPRODUCES, Status.ABSENT)
    assert replay(names["clamp_scrambles"], "fbgemm").status is Status.ABSENT
