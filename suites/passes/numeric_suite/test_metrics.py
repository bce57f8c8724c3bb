"""The numeric suite's metrics and loggers, on values small enough to check by eye."""

import pytest
import torch
from torch.ao.ns import _numeric_suite_fx as ns
from torch.ao.ns.fx import utils

from qtest import instantiate_parametrized_tests
from qtest.suites.passes.cases import cases

pytestmark = pytest.mark.flow("numeric_suite")

# The signal has norm 13, the other tensor norm 5, and their difference norm 12.
SIGNAL, OTHER = torch.tensor([[3.0, 12], [-4, 0]]), torch.tensor([[3.0, 0], [-4, 0]])


def logger(kind=ns.OutputLogger):
    return kind("node", "previous", "model", "layer", "type", "type", "node_output", 0, 0, "fqn")


def entry(value, **place):
    return {"values": [value], "index_of_arg": 0, "index_within_arg": 0, "fqn": None, **place}


@instantiate_parametrized_tests
class TestFXNumericSuiteCoreAPIs:
    @cases(
        "metric, expected",
        sqnr=(utils.compute_sqnr, 0.695242),
        l2=(utils.compute_normalized_l2_error, 12 / 13),
        cosine=(utils.compute_cosine_similarity, 25 / (13 * 5)),
    )
    def test_metric(self, metric, expected):
        signal, other = (torch.quantize_per_tensor(x, 0.5, 9, torch.quint8) for x in (SIGNAL, OTHER))
        for pair in [(SIGNAL, OTHER), (signal, OTHER), (SIGNAL, other)]:
            assert float(metric(*pair)) == pytest.approx(expected, rel=1e-5)
        first, (second,) = metric((SIGNAL, [signal]), (OTHER, [other]))
        assert [float(first), float(second)] == pytest.approx([expected] * 2, rel=1e-5)
        assert metric(SIGNAL.long(), OTHER) is None and metric(SIGNAL, OTHER.half()) is None

    def test_sqnr_gains_20_db_for_each_tenth_of_the_noise(self):
        ratios = [float(utils.compute_sqnr(SIGNAL, SIGNAL * (1 + noise))) for noise in (1, 0.1, 0.01, 0)]
        assert ratios == pytest.approx([0, 20, 40, torch.inf], abs=1e-3)

    def test_logger_keeps_tensors_and_recurrent_outputs_apart(self):
        plain, x = logger(), SIGNAL.clone().requires_grad_()
        for value in (x, (x, (OTHER, x)), 3, (x, x, x)):
            assert plain(value) is value
        torch.testing.assert_close((plain.stats, plain.stats_rnn), ([SIGNAL], [(SIGNAL, (OTHER, SIGNAL))]))
        assert not plain.stats[0].requires_grad
        assert repr(plain).startswith("OutputLogger({'stats': [") and "'training'" not in repr(plain)

    @cases("enabled, saving", both=(True, True), not_saving=(True, False), disabled=(False, True))
    def test_logger_switches(self, enabled, saving):
        plain, comparing = loggers = torch.nn.ModuleList([logger(), logger(ns.OutputComparisonLogger)])
        ns.loggers_set_enabled(loggers, enabled)
        ns.loggers_set_save_activations(loggers, saving)
        assert plain(SIGNAL) is SIGNAL and comparing(SIGNAL, -SIGNAL) is SIGNAL
        assert len(plain.stats) == len(comparing.stats) == (enabled and saving)
        assert comparing.comparisons == pytest.approx([-6.0206] * enabled)

    def test_comparing_logger_refuses_tuples(self):
        comparing = logger(ns.OutputComparisonLogger)
        assert repr(comparing).startswith("OutputComparisonLogger({'stats': [], 'stats_rnn'")
        with pytest.raises(AssertionError, match="non-tensor inputs not yet supported"):
            comparing((SIGNAL,), (SIGNAL,))

    @cases(
        "names, message",
        first=(("c", "b"), "c not found in results"),
        second=(("a", "d"), "d not found in results"),
        argument=(("a", "b"), "Expected result_1 to be not None"),
    )
    def test_comparison_refuses(self, names, message):
        results = {"layer": {"node_input": {"a": [entry(1, index_of_arg=1)], "b": [entry(2)]}}}
        with pytest.raises(AssertionError, match=message):
            ns.extend_logger_results_with_comparison(results, *names, max, "larger")

    def test_names_come_from_the_first_model_that_has_them(self):
        logs = {"empty": [], "bare": [entry(1), entry(2)], "named": [entry(3, fqn="a"), entry(4, fqn="b")]}
        utils.maybe_add_missing_fqns({"layer": {"node_input": logs}})
        assert [log["fqn"] for log in logs["bare"]] == ["a", "b"]

    def test_layers_that_the_naming_model_lacks_keep_their_key(self):
        shared, alone = {"weight": {"a": [], "b": [entry(1, ref_node_name="new")]}}, {"weight": {"a": []}}
        results = {"old": shared, "other": alone}
        assert utils.rekey_logger_info_on_node_name_of_model(results, "b") == {"new": shared, "other": alone}
        with pytest.raises(AssertionError, match="list_of_results to be not empty"):
            utils.rekey_logger_info_on_node_name_of_model(results, "a")
