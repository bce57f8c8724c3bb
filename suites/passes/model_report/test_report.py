"""The report that drives the detectors, and the tables and plots made from it."""

from collections import OrderedDict
from functools import partial
from itertools import permutations
from unittest import mock

import pytest
import torch
import torch.ao.quantization as tq
from torch import nn
from torch.ao.quantization.fx._equalize import default_equalization_qconfig
from torch.ao.quantization.fx._model_report import detector as detectors
from torch.ao.quantization.fx._model_report import model_report_visualizer as visualizing
from torch.ao.quantization.fx._model_report.model_report import ModelReport

from qtest import instantiate_backend_tests, instantiate_parametrized_tests
from qtest.catalog.defects.passes.model_report import model_report_channel_table, model_report_plot_averages
from qtest.defects import known
from qtest.graph import fx
from qtest.graph.assertions import assert_close_to_float, assert_kernels, assert_preserves_float
from qtest.suites.passes.cases import cases, drifting_batches
from qtest.suites.passes.configs.summary import summary
from qtest.suites.passes.model_report.reporting import calibrated_report, prepared

pytestmark = pytest.mark.flow("model_report")


def all_detectors():
    return [
        detectors.PerChannelDetector("x86"),
        detectors.DynamicStaticDetector(),
        detectors.InputWeightEqualizationDetector(0.5),
        detectors.OutlierDetector(),
    ]


def two_layers(inputs=3, between=3):
    return nn.Sequential(nn.Linear(inputs, between), nn.ELU(), nn.Linear(between, 2)).eval()


def drifting_then_steady():
    """Layer 0 passes on a feature that drifts. Layer 2 keeps only the other one."""
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Flatten(), nn.Linear(2, 1, bias=False)).eval()
    model[0].weight.data, model[2].weight.data = torch.tensor([[1.0, 1], [0, -1]]), torch.tensor([[0.0, 1]])
    return model, [torch.tensor([[start, 0.0], [start, 1.0]]) for start in (0, 0, 0, 6)]


class Fixed(detectors.DetectorBase):
    """Reports what it is given about module 0."""

    def __init__(self, name, **findings):
        self.name, self.findings = name, findings

    def get_detector_name(self):
        return self.name

    def generate_detector_report(self, model):
        return "", {"0": self.findings}

    def determine_observer_insert_points(self, model):
        return {}

    get_qconfig_info = determine_observer_insert_points


@instantiate_backend_tests
class TestFxModelReportAdvice:
    def test_suggested_mapping_quantizes_the_model(self):
        model, batches = drifting_then_steady()
        mapping = calibrated_report(model, batches, *all_detectors()).generate_qconfig_mapping()
        stages = fx.static(model, [(batch,) for batch in reversed(batches)], mapping)
        assert_kernels(stages, "linear_dynamic quantize linear dequantize")
        assert_close_to_float(stages, 25)


@instantiate_parametrized_tests
class TestFxModelReportClass:
    def test_observers_come_and_go_without_changing_the_result(self):
        model, x = two_layers(), torch.randn(5, 3)
        observed = prepared(model, x)
        code, report = observed.code, ModelReport(observed, all_detectors())
        assert report.get_observers_of_interest() == {
            name: set() for name in report.get_desired_reports_names()
        }
        assert_preserves_float(model, report.prepare_detailed_calibration(), (x,))
        before, after = (
            {f"{place}.model_report_{side}_observer" for place in "02"} for side in ("pre", "post")
        )
        assert report.get_observers_of_interest() == {
            "per_channel_detector": set(),
            "dynamic_vs_static_detector": before | after,
            "input_weight_equalization_detector": before,
            "outlier_detector": before | {"1.model_report_pre_observer"},
        }
        assert set(report.generate_model_report(False)) == report.get_desired_reports_names()
        assert observed.code != code
        report.generate_model_report(True)
        assert observed.code == code and "model_report" not in str(list(observed.state_dict()))

    def test_mapping_combines_the_detectors_in_any_order(self):
        model, batches = drifting_then_steady()
        for chosen in permutations(all_detectors()[:3]):
            mapping = calibrated_report(model, batches, *chosen).generate_qconfig_mapping()
            assert mapping.global_qconfig is None
            assert {
                name: [*map(summary, qconfig)] for name, qconfig in mapping.module_name_qconfigs.items()
            } == {
                "0": [*map(summary, tq.per_channel_dynamic_qconfig)],
                "2": [*map(summary, tq.default_per_channel_qconfig)],
            }

    def test_equalization_mapping(self):
        model, batches = drifting_then_steady()
        for chosen in permutations(all_detectors()[1:3]):
            report = calibrated_report(model, batches, *chosen)
            mapping = report.generate_equalization_mapping().module_name_qconfigs
            assert mapping == dict.fromkeys("02", default_equalization_qconfig)
            combined = report._generate_module_fqn_to_detector_info_mapping(
                report._update_detector_equalization_qconfig_info
            )
            assert combined["0"].is_equalization_recommended == [True, False]

    @cases(
        "dynamic, per_channel, layer, expected",
        neither=(None, None, nn.Linear, tq.default_qconfig),
        dynamic=(True, None, nn.Linear, tq.default_dynamic_qconfig),
        transposed=(None, True, nn.ConvTranspose1d, tq.default_qconfig),
        dynamic_transposed=(True, True, nn.ConvTranspose1d, tq.default_dynamic_qconfig),
    )
    def test_advice_falls_back_to_what_the_layer_accepts(self, dynamic, per_channel, layer, expected):
        advice = detectors.DetectorQConfigInfo("name")
        assert not (
            advice.is_activation_dynamic or advice.is_weight_per_channel or advice.is_equalization_recommended
        )
        assert advice.module_fqn == "name"
        advice.is_activation_dynamic, advice.is_weight_per_channel = dynamic, per_channel
        assert [*map(summary, advice.generate_quantization_qconfig(layer(1, 1, 1)))] == [
            *map(summary, expected)
        ]

    def test_steps_must_come_in_order(self):
        observed = prepared(two_layers(), torch.ones(1, 3))
        with pytest.raises(ValueError, match="Should include at least 1 desired report"):
            ModelReport(observed, set())
        report = ModelReport(observed, [Fixed("a")])

        def refuses_reports(message):
            for call in (lambda: report.generate_model_report(False), report.generate_qconfig_mapping):
                with pytest.raises(Exception, match=message):
                    call()

        refuses_reports("without preparing model for calibration")
        report.prepare_detailed_calibration()
        with pytest.raises(ValueError, match="Already ran preparing detailed calibration"):
            report.prepare_detailed_calibration()
        with pytest.raises(Exception, match="without first generating reports"):
            report.generate_visualizer()
        report.generate_model_report(True)
        refuses_reports("already removed observers")
        with pytest.raises(ValueError, match="not found within the module"):
            report._get_node_from_fqn("absent")

    @cases(
        "first, second, agree",
        numbers=(1, 1, True),
        other_numbers=(1, 2, False),
        tensors=(torch.tensor([1, 2]), torch.tensor([1, 2]), True),
        other_tensors=(torch.tensor([1, 2]), torch.tensor([1, 3]), False),
        list_and_tensor=([1], torch.tensor([1]), False),
    )
    def test_detectors_must_agree_on_a_shared_feature(self, first, second, agree):
        chosen = Fixed("a", shared=first, a=1), Fixed("b", shared=second, b=2)
        report = calibrated_report(two_layers(), [torch.ones(1, 3)], *chosen)
        report.generate_model_report(True)
        if agree:
            assert report.generate_visualizer().get_all_unique_feature_names(False) == {"shared", "a", "b"}
        else:
            with pytest.raises(ValueError, match="same key with different values across detectors"):
                report.generate_visualizer()


@pytest.fixture
def visualizer():
    reports = OrderedDict(
        conv={"scale": torch.tensor(0.5), "peak": torch.tensor([1.0, 2.0]), "label": "steady"},
        relu={"flags": [True, False]},
        head_conv={"scale": torch.tensor(4.0), "peak": torch.tensor([2.0, 8.0])},
    )
    return visualizing.ModelReportVisualizer(reports)


@pytest.fixture
def pyplot(monkeypatch):
    """Records what would be drawn, so that the tests need neither matplotlib nor a display."""
    recorder = mock.Mock(**{"hist.return_value": (None, "edges", None)})
    monkeypatch.setattr(visualizing, "plt", recorder, raising=False)
    monkeypatch.setattr(visualizing, "got_matplotlib", True)
    return recorder


@instantiate_parametrized_tests
class TestFxModelReportVisualizer:
    @cases("inputs, between", equal=(3, 3), widening=(3, 4), narrowing=(4, 3))
    def test_channel_table_of_a_model(self, inputs, between):
        model, batches = two_layers(inputs, between), drifting_batches(9, inputs)
        report = calibrated_report(model, batches, *all_detectors())
        report.generate_model_report(True)
        visualizer = report.generate_visualizer()
        assert list(visualizer.generated_reports) == ["0", "1", "2"]
        peaks = [model[:place](torch.cat(batches)).amax(0).tolist() for place in range(3)]
        expected = [(str(place), *pair) for place in range(3) for pair in enumerate(peaks[place])]

        def assert_rows(wanted):
            _, rows = visualizer.generate_filtered_tables("activation_per_channel_max")["channel_level_info"]
            assert len(rows) == len(wanted), "rows are missing"
            assert rows == [pytest.approx([index, *row], abs=1e-5) for index, row in enumerate(wanted)]

        cut_off = partial(assert_rows, [row for row in expected if row[1] < between])
        with known(
            model_report_channel_table, when=inputs != between, instead=cut_off if inputs > between else None
        ):
            assert_rows(expected)

    def test_names(self, visualizer):
        assert visualizer.get_all_unique_module_fqns() == {"conv", "relu", "head_conv"}
        assert visualizer.get_all_unique_feature_names() == {"scale", "peak"}
        assert visualizer.get_all_unique_feature_names(False) == {"scale", "peak", "label", "flags"}

    def test_tables(self, visualizer):
        absent, tables = "Not Applicable", visualizer.generate_filtered_tables()
        assert tables["tensor_level_info"] == (
            ["idx", "layer_fqn", "label", "scale"],
            [[0, "conv", "steady", 0.5], [1, "relu", absent, absent], [2, "head_conv", absent, 4]],
        )
        headers, rows = tables["channel_level_info"]
        assert headers == ["idx", "layer_fqn", "channel", "flags", "peak"]
        assert rows[1:4] == [
            [1, "conv", 1, absent, 2],
            [2, "relu", 0, True, absent],
            [3, "relu", 1, False, absent],
        ]
        assert {type(rows[0][-1]), type(tables["tensor_level_info"][1][0][-1])} == {float}

    def test_filters_match_parts_of_names(self, visualizer):
        assert visualizer.generate_filtered_tables("cal", "conv") == {
            "tensor_level_info": (["idx", "layer_fqn", "scale"], [[0, "conv", 0.5], [1, "head_conv", 4]]),
            "channel_level_info": ([], []),
        }
        assert visualizer.generate_filtered_tables("peak")["tensor_level_info"] == ([], [])

    @cases(
        "feature, printed",
        both=(
            "",
            "Tensor Level Information 1 of label scale Channel Level Information 2 of channel flags peak",
        ),
        tensor=("scale", "Tensor Level Information 1 of scale"),
        channel=("peak", "Channel Level Information 2 of channel peak"),
        neither=("unknown", "No data points to generate table with."),
    )
    def test_printed_table(self, visualizer, monkeypatch, capsys, feature, printed):
        def tabulate(rows, headers):
            return f"{len(rows) // 3} of {' '.join(headers[2:])}"

        monkeypatch.setattr(visualizing, "tabulate", tabulate, raising=False)
        monkeypatch.setattr(visualizing, "got_tabulate", True)
        visualizer.generate_table_visualization(feature)
        assert capsys.readouterr().out.split() == printed.split()

    def test_plot_of_a_tensor_feature(self, visualizer, pyplot):
        visualizer.generate_plot_visualization("scale")
        assert pyplot.mock_calls[1:] == [
            mock.call.subplot().set_ylabel("scale"),
            mock.call.subplot().set_title("scale Plot"),
            mock.call.xticks([0, 2]),
            mock.call.subplot().set_xlabel("idx"),
            mock.call.subplot().plot([0, 2], [0.5, 4]),
            mock.call.show(),
        ]

    @cases("peak, symmetric", symmetric=(2.0, True), lopsided=(4.0, False))
    def test_plot_of_a_channel_feature(self, visualizer, pyplot, peak, symmetric):
        visualizer.generated_reports["head_conv"]["peak"][0] = peak
        visualizer.generate_plot_visualization("peak")
        assert_plots = partial(
            pyplot.subplot().plot.assert_called_once_with, [0, 2], label="Average Value Across 2 Channels"
        )
        pyplot.subplot().legend.assert_called_once()
        pyplot.subplot().set_xlabel.assert_called_once_with("First idx of module")
        with known(
            model_report_plot_averages, when=not symmetric, instead=lambda: assert_plots([(1 + peak) / 2, 5])
        ):
            assert_plots([1.5, (peak + 8) / 2])

    @cases(
        "feature, values, stacked", tensor=("scale", [0.5, 4], False), channel=("peak", [1, 2, 2, 8], True)
    )
    def test_histogram(self, visualizer, pyplot, feature, values, stacked):
        visualizer.generate_histogram_visualization(feature)
        pyplot.subplot().set_title.assert_called_once_with(f"{feature} Histogram")
        pyplot.subplot().set_xlabel.assert_called_once_with(feature)
        pyplot.subplot().set_ylabel.assert_called_once_with("Frequency")
        assert pyplot.method_calls[1:4] == [
            mock.call.hist(values, bins=10, stacked=stacked, rwidth=0.8),
            mock.call.xticks("edges"),
            mock.call.show(),
        ]

    def test_plots_refuse_several_features(self, visualizer, pyplot):
        with pytest.raises(ValueError, match="pick only a single feature with your filter"):
            visualizer.generate_plot_visualization("")

    def test_missing_libraries_are_named(self, visualizer, monkeypatch, capsys):
        monkeypatch.setattr(visualizing, "got_tabulate", False)
        monkeypatch.setattr(visualizing, "got_matplotlib", False)
        visualizer.generate_table_visualization()
        visualizer.generate_plot_visualization("scale")
        visualizer.generate_histogram_visualization("scale")
        named = [line.split()[4] for line in capsys.readouterr().out.splitlines()]
        assert named == ["tabulate", "matplotlib", "matplotlib"]
