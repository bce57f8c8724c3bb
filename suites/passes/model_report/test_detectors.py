"""Each detector's findings and advice, on data built so that the answer is known."""

import numpy as np
import pytest
import torch
import torch.ao.quantization as tq
from numpy.testing import assert_allclose
from torch import nn
from torch.ao.quantization.fx._model_report import detector as detectors

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.defects.passes.model_report import model_report_per_channel_qat
from qtest.defects import known
from qtest.reference.observers import tracked_range
from qtest.suites.passes.cases import cases, drifting_batches
from qtest.suites.passes.model_report.reporting import detect, prepared

pytestmark = pytest.mark.flow("model_report")


def with_weight(layer, rows):
    layer.weight.data = torch.tensor(rows, dtype=torch.float32).reshape(layer.weight.shape)
    return layer


def weighted_layers():
    layers = [nn.Linear(1, 1), nn.Conv1d(1, 1, 1), nn.Conv2d(1, 1, 1), nn.Conv3d(1, 1, 1)]
    return nn.Sequential(nn.Sequential(*layers), nn.ReLU(), nn.ConvTranspose1d(1, 1, 1))


@instantiate_parametrized_tests
class TestFxModelReportDetector:
    """The per-channel detector."""

    @parametrize("engine", ["x86", "fbgemm", "qnnpack", "onednn"], name_fn="for_{}".format)
    def test_names_the_layers_that_could_be_per_channel(self, engine):
        model = weighted_layers()
        tq.propagate_qconfig_(model, {"": tq.default_qconfig, nn.Conv2d: tq.default_per_channel_qconfig})
        text, found = detectors.PerChannelDetector(engine).generate_detector_report(model)
        supported = {"backend": engine, "per_channel_quantization_supported": True}
        assert found == {
            f"0.{place}": supported | {"per_channel_quantization_used": place == 2} for place in range(4)
        }
        assert text.splitlines() == [
            f"Further Optimizations for backend {engine}: ",
            *(f"Module 0.{place} can be configured to use per_channel quantization." for place in (0, 1, 3)),
            "To use per_channel quantization, make sure the qconfig has a per_channel weight observer.",
        ]

    @cases(
        "make, used, training",
        per_channel=(lambda: tq.default_per_channel_qconfig, True, False),
        qat_per_tensor=(lambda: tq.default_qat_qconfig, False, True),
        qat_per_channel=(tq.get_default_qat_qconfig, True, True),
    )
    def test_recognises_what_is_in_use(self, make, used, training):
        model = prepared(nn.Sequential(nn.Linear(2, 2), nn.ReLU()), torch.ones(1, 2), make())
        text, found = detectors.PerChannelDetector("x86").generate_detector_report(model)
        (finding,) = found.values()

        def assert_reports(used):
            assert finding["per_channel_quantization_used"] == used, "per_channel_quantization_used is wrong"
            assert finding["per_channel_quantization_supported"]
            assert text.endswith("No further per_channel optimizations possible.") == used

        with known(
            model_report_per_channel_qat, when=training and used, instead=lambda: assert_reports(False)
        ):
            assert_reports(used)

    def test_refuses(self):
        with pytest.raises(ValueError, match="Not configured to work with tpu"):
            detectors.PerChannelDetector("tpu")
        for qconfig, message in [
            (None, "must be a QConfig"),
            (tq.QConfig(None, tq.observer._with_args(nn.Identity)), "must be a FakeQuantize or ObserverBase"),
        ]:
            layer = nn.Linear(1, 1)
            layer.qconfig = qconfig
            with pytest.raises(AssertionError, match=message):
                detectors.PerChannelDetector("x86").generate_detector_report(layer)


@instantiate_parametrized_tests
class TestModelReportDetectDynamicStatic:
    @staticmethod
    def batches(wide):
        """Two batches. Feature 0 drifts from 0..1 to 3..4, while feature 1 stays within 0..``wide``."""
        return [torch.tensor([[start, 0.0], [start + 1, wide]]) for start in (0, 3)]

    @cases(
        "wide, weight, before, after",
        steady=(8, [0, 1], 1, 1),
        drifting_output=(8, [1, 0], 1, 0.25),
        drifting_input=(1, [0, 1], 0.625, 1),
        both_drifting=(1, [1, 0], 0.625, 0.25),
    )
    def test_advice(self, wide, weight, before, after):
        model = nn.Sequential(with_weight(nn.Linear(2, 1, bias=False), weight), nn.ReLU())
        text, found = detect(detectors.DynamicStaticDetector(0.625), model, self.batches(wide))
        kinds = ["stationary" if ratio == 1 else "non-stationary" for ratio in (before, after)]
        assert found == {
            "0.0": {
                "dynamic_static_tolerance": 0.625,
                "dynamic_recommended": after < 1,
                "is_dynamic_supported": True,
                "input_activation_dynamic_static_comp_stat": pytest.approx(before),
                "input_activation_dynamic_static_data_classification": kinds[0],
                "output_activation_dynamic_static_comp_stat": pytest.approx(after),
                "output_activation_dynamic_static_data_classification": kinds[1],
            }
        }
        advice = "dynamic" if after < 1 else "static"
        assert f"For module 0.0 it is suggested to use {advice} quantization because" in text
        assert f"before 0.0 is {kinds[0]} and the distribution after is {kinds[1]}." in text
        assert f"if you use {advice} quantization" in text
        assert ("add a dynamic quantize per tensor layer" in text) == (before < after)
        assert "not yet supported" not in text and "No applicable" not in text

    def test_a_convolution_at_the_default_tolerance_is_told_to_wait(self):
        model = nn.Sequential(with_weight(nn.Conv1d(1, 1, 1, bias=False), [1]))
        batches = [torch.tensor([[[start, start + 1.0]]]) for start in (0, 1)]
        text, found = detect(detectors.DynamicStaticDetector(), model, batches)
        assert found["0"]["dynamic_recommended"] and not found["0"]["is_dynamic_supported"]
        assert found["0"]["output_activation_dynamic_static_data_classification"] == "non-stationary"
        assert found["0"]["dynamic_static_tolerance"] == 0.5 and "This layer is not yet supported" in text

    def test_nothing_to_say(self):
        for model in (nn.Sequential(nn.ReLU()), weighted_layers()):  # The second was never given observers.
            text, found = detectors.DynamicStaticDetector().generate_detector_report(model)
            assert not found and text.endswith(
                "No applicable layers for suggestions. Only linear and conv are valid.\n"
            )

    def test_refuses_a_layer_that_the_graph_never_calls(self):
        model = prepared(nn.Sequential(nn.ReLU()), torch.ones(1))
        model.unused = nn.Sequential(nn.Linear(1, 1))
        with pytest.raises(ValueError, match="target_fqn not found in graph's targets"):
            detectors.DynamicStaticDetector().determine_observer_insert_points(model)


@instantiate_parametrized_tests
class TestFxDetectInputWeightEqualization:
    @cases(
        "make, shape",
        linear=(lambda: nn.Linear(4, 6), (9, 4)),
        conv2d=(lambda: nn.Conv2d(4, 6, 2), (2, 4, 3, 5)),
        grouped=(lambda: nn.Conv1d(4, 6, 2, groups=2), (2, 4, 5)),
    )
    def test_statistics(self, make, shape):
        layer, batches = make().requires_grad_(False), drifting_batches(*shape)
        _, found = detect(detectors.InputWeightEqualizationDetector(0.8), nn.Sequential(layer), batches)
        shares = {}
        for prefix, data in [("input_activation", batches), ("weight", [layer.weight])]:
            low, high = tracked_range(data, axis=1)
            expected = {
                "per_channel_min": low,
                "per_channel_max": high,
                "global_min": low.min(),
                "global_max": high.max(),
            }
            for name, value in expected.items():
                assert_allclose(found["0"][f"{prefix}_{name}"], value, err_msg=f"{prefix}_{name}")
            shares[prefix] = np.resize((high - low) / (high.max() - low.min()), 4)
        metric = np.sqrt(shares["weight"] / shares["input_activation"])
        assert_allclose(found["0"]["input_weight_channel_comparison_metrics"], metric, rtol=1e-5)
        assert (found["0"]["input_weight_threshold"], found["0"]["input_weight_channel_axis"]) == (0.8, 1)

    @cases(
        "threshold, recommended, advice",
        one_of_five=(0.6, [False, False, True, False, False], "to not use"),
        bounds_included=(0.5, [False, True, True, True, False], "to use"),
    )
    def test_advice(self, threshold, recommended, advice):
        """The channels' metrics are 1/4, 1/2, 1, 2 and 4."""
        layer = with_weight(nn.Linear(5, 2), [[0] * 5, [1, 4, 16, 16, 16]])
        batch = torch.tensor([[0.0] * 5, [16, 16, 16, 4, 1]])
        text, found = detect(
            detectors.InputWeightEqualizationDetector(threshold), nn.Sequential(layer), [batch]
        )
        assert found["0"]["input_weight_equalization_recommended"] == recommended
        assert (
            f"For Module 0 looked at with axis 1: \n\tWe suggest {advice} input weight equalization" in text
        )
        assert f" {sum(recommended)}/5 channels" in text and "No applicable" not in text

    def test_two_channels_in_five_are_enough(self):
        layer = with_weight(nn.Linear(5, 2), [[0] * 5, [1, 1, 1, 16, 16]])
        batch = torch.tensor([[0.0] * 5, [1.0] * 5])
        text, _ = detect(detectors.InputWeightEqualizationDetector(0.5), nn.Sequential(layer), [batch])
        assert "We suggest to use input weight equalization because 2/5 channels would benefit" in text

    def test_channel_axis(self):
        layer, batch = nn.Linear(3, 3).requires_grad_(False), torch.randn(3, 3)
        _, found = detect(
            detectors.InputWeightEqualizationDetector(0.5, ch_axis=0), nn.Sequential(layer), [batch]
        )
        assert torch.equal(found["0"]["weight_per_channel_max"], layer.weight.amax(1))
        assert torch.equal(found["0"]["input_activation_per_channel_min"], batch.amin(1))

    def test_nothing_to_say(self):
        text, found = detectors.InputWeightEqualizationDetector(0.5).generate_detector_report(
            weighted_layers()
        )
        assert not found and text.endswith(
            "No applicable layers for suggestions. Only linear and conv valid.\n"
        )

    def test_refuses(self):
        for threshold in (0, 1):
            with pytest.raises(ValueError, match="Make sure threshold is > 0 and < 1"):
                detectors.InputWeightEqualizationDetector(threshold)
        detector, model = detectors.InputWeightEqualizationDetector(0.5), nn.Sequential(nn.Linear(2, 2))
        with pytest.raises(ValueError, match="The range of the input data for module 0 is 0"):
            detect(detector, model, [torch.ones(3, 2)])
        with pytest.raises(AssertionError, match="input channels should be divisible by weight channels"):
            detect(detector, model, [torch.randn(1, 3, 2)])
        with pytest.raises(KeyError, match="Unable to find weight range stats for module conv"):
            detector._generate_comparison_values({"conv": {}}, {})


@instantiate_parametrized_tests
class TestFxDetectOutliers:
    @staticmethod
    def run(*batches, **options):
        """Each batch lists its channels, and each channel its least, middle and greatest value."""
        detector = detectors.OutlierDetector(reference_percentile=0.5, **options)
        return detect(detector, nn.Sequential(nn.ELU()), [torch.tensor(rows).float().T for rows in batches])

    def test_findings(self):
        first = [[1, 2, 3], [1, 2, 7], [1, 2, 20], [0, 0, 0], [-9, -8, -1], [-3, -1, 6], [4, 4, 4]]
        second = [[1, 2, 3], [1, 2, 7], [1, 2, 4], [1, 2, 4], [-9, -8, -1], [-3, -1, 6], [1, 1, 9]]
        text, found = self.run(first, second)
        assert {name: torch.as_tensor(value).tolist() for name, value in found["0"].items()} == {
            "outlier_detection_channel_axis": 1,
            "outlier_detection_reference_percentile": 0.5,
            "outlier_detection_ratio_threshold": 3.5,
            "outlier_detection_percentile_ratios": [1.5, 3.5, 6, 2, 8, 6, 5],
            "outliers_detected": [False, False, True, False, True, True, True],
            "outlier_detection_batches_used": [2, 2, 2, 1, 2, 2, 2],
            "outlier_detection_is_sufficient_batches": [True, True, True, False, True, True, True],
            "constant_batch_counts": [0, 0, 0, 1, 0, 0, 1],
            "input_activation_per_channel_max": [3, 7, 20, 4, -1, 6, 9],
        }
        title, module, *channels, note = text.splitlines()
        assert (title, module) == ("Outlier detection report: ", "For Module 0 looked at with axis 1: ")
        mentions = " ".join(line.split()[2] + line.split()[5] for line in channels)
        assert mentions == "2,outliers 3,1 4,outliers 5,outliers 6,outliers 6,1"
        assert channels[0].endswith("a max value across all batches of 20.0.")
        assert note.startswith("Note: outlier detection is only reliable for stationary distributions.")

    def test_thresholds(self):
        text, found = self.run(
            [[0, 0, 0]], [[1, 2, 8]], ratio_threshold=4, fraction_batches_used_threshold=0.5
        )
        assert found["0"]["outliers_detected"] == [False]
        assert found["0"]["outlier_detection_is_sufficient_batches"] == [True]
        assert "axis 1: \n\tFor channel 0, we found 1 constant value batches." in text and "Note:" in text

    def test_watches_every_leaf_but_the_observers(self):
        model = nn.Sequential(nn.Sequential(nn.Linear(3, 3), nn.Sigmoid()), nn.ELU())
        detector = detectors.OutlierDetector()
        _, found = detect(detector, model, [torch.rand(200, 3) / 100 + 1])
        assert list(found) == ["0.0", "0.1", "1"] and detector.get_qconfig_info(model) == {}
        assert (detector.reference_percentile, detector.fraction_batches_used_threshold) == (0.975, 0.95)
        assert found["0.0"]["outliers_detected"] == [False] * 3
        assert self.run([[1, 2, 3]])[0].endswith(": \nThere were no outliers found in the activations.\n")

    @parametrize("option", ["reference_percentile", "fraction_batches_used_threshold"], name_fn=str)
    def test_fractions_lie_between_zero_and_one(self, option):
        for value in (0, 1):
            assert getattr(detectors.OutlierDetector(**{option: value}), option) == value
        for value in (-0.01, 1.01):
            with pytest.raises(AssertionError, match=f"{option} must be between 0 and 1"):
                detectors.OutlierDetector(**{option: value})

    def test_module_is_named_once_for_all_its_channels(self):
        for batch in ([[1, 2, 20]] * 2, [[4, 4, 4]] * 2):
            assert self.run(batch)[0].count("For Module 0") == 1
