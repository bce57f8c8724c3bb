"""The shipped records, their page and the command that replays them."""

import fnmatch
import json
import shlex

import pytest
from click.testing import CliRunner

from qtest.catalog.operators import all_operators
from qtest.cli import main
from qtest.defects import Severity, Wrong, catalog
from qtest.defects.page import page
from tests.docs import ROOT, blocks

AREAS = ("kernels", "passes", "torchao")


def test_the_page_is_current():
    stale = "run: python -m qtest.defects.page > docs/defects.md"
    assert (ROOT / "docs/defects.md").read_text("utf-8") == page(), stale


def test_every_pattern_of_a_defect_matches_a_record():
    # The compiler is too slow for a table, so its one record stands in its suite.
    names = [*(operator.name for operator in all_operators()), "aten::quantize_per_tensor.compiled"]
    unmatched = [
        (defect.id, pattern)
        for defect in catalog("kernels")
        for pattern in defect.operators
        if not fnmatch.filter(names, pattern)
    ]
    assert not unmatched


def hides_other_faults(symptom):
    return isinstance(symptom, Wrong) and not (symptom.is_bounded or symptom.unpredictable)


@pytest.mark.parametrize("area", AREAS)
def test_every_wrong_result_is_predicted_or_bounded_or_says_why_not(area):
    def symptoms(defect):
        return [*defect.symptoms, *(symptom for trigger in defect.models for symptom in trigger.symptoms)]

    assert [defect.id for defect in catalog(area) if any(map(hides_other_faults, symptoms(defect)))] == []


def test_no_limit_takes_any_wrong_result():
    limits = [limit for operator in all_operators() for limit in operator.limits]
    assert {limit.reason for limit in limits if hides_other_faults(limit.symptom)} == set()


@pytest.mark.parametrize("area", AREAS)
def test_every_workaround_runs(area):
    assert [defect.id for defect in catalog(area) if defect.workaround and not defect.tests_workaround] == []


def test_the_page_opens_with_the_serious_defects_and_counts_no_limit():
    text = page()
    limits = [defect for defect in catalog() if defect.severity is Severity.LIMIT]
    assert f"found {len(catalog()) - len(limits)} defects" in text
    ids = ["qnnpack_clamp_channels_last", "conv_zero_stride", "conv_pickle", "int16_saturation"]
    assert sorted(ids, key=lambda each: text.index(f"### `{each}`")) == ids


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            "--severity crash --severity limit",
            "conv_zero_stride int16_saturation add_tie_depends_on_position",
        ),
        ("--project torchao", ""),
        ("--release 2.14.1", "conv_zero_stride int16_saturation qnnpack_clamp_rejects_bounds"),
        ("--release 0.18", ""),
        ("--backend onednn", "int16_saturation add_tie_depends_on_position"),
        ("--operator CLAMP", "qnnpack_clamp_rejects_bounds"),
        ("--operator quantized::conv3d.new --backend qnnpack", "conv_zero_stride"),
    ],
)
def test_the_filters(options, expected):
    ids = "conv_zero_stride int16_saturation add_tie_depends_on_position qnnpack_clamp_rejects_bounds"
    result = CliRunner().invoke(main, ["defects", "--format", "json", *f"{options} {ids}".split()])
    assert [entry["id"] for entry in json.loads(result.stdout)] == expected.split()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("conv_pikle", "similar ones: conv_pickle"),
        ("--script", "the id of one defect"),
        ("--release latest", "not 'latest'"),
        ("--backend qnpack", "there are x86, fbgemm, qnnpack"),
        ("conv_pickle --script --severity crash", "leave out conv_pickle"),
    ],
)
def test_wrong_usage_gets_advice(arguments, words):
    result = CliRunner().invoke(main, ["defects", *arguments.split()])
    assert result.exit_code == 2
    assert words in result.output


def test_the_manuals_command_prints_the_documented_json():
    _, *arguments = shlex.split(blocks("docs/defects.md", "sh")[0].splitlines()[1], comments=True)
    result = CliRunner().invoke(main, arguments)
    (entry,) = json.loads(result.stdout)
    assert result.exit_code == 0
    assert entry.keys() >= {"id", "op", "backends", "summary", "reproduces"}
    assert entry["reproduces"] is (entry["status"] == "reproduces")
    assert list(entry["findings"]) == entry["backends"]


def test_the_text_survives_a_defect_that_crashes():
    result = CliRunner().invoke(main, ["defects", "conv_zero_stride", "int16_saturation"])
    assert result.exit_code == 0
    assert "conv_zero_stride  (quantized::conv2d; " in result.output
    assert "1 known defect: " in result.output
    assert "1 stated limit: " in result.output
