"""The share of second faults that are caught in the very tests that a pass-level excuse covers.

In the crossing, each defect is met once in each flow, and each kernel of that model is spoiled in turn.
The model with the workaround is left out, so only the prediction can catch a fault. In the other suites,
the function that has the defect gets a second one. Faults that get through are listed on standard error.
"""

import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import pytest
import torch
from torch.utils._pytree import tree_map_only

from benchmarks.figure import Figure
from benchmarks.pass_faults import run_pytest
from benchmarks.pass_faults.trial import is_caught
from qtest.catalog.models import MODELS
from qtest.defects import ENGINES, Defect, Failure, Wrong, catalog, isolated
from qtest.defects.replay import replay
from qtest.graph.calls import Call
from qtest.graph.cases import Net
from qtest.graph.crossing import Trial
from qtest.graph.flows import STATIC
from qtest.graph.interception import Intercepted, intercepting
from qtest.graph.stages import run

Result = tuple[str, str, bool]
"""An excuse, a fault, and whether that was caught."""

SPOILS: dict[str, Callable[[torch.Tensor, float], torch.Tensor]] = {
    "all zeros": lambda values, step: values * 0,
    "shuffled": lambda values, step: values.flatten()[torch.randperm(values.numel())].view(values.shape),
    "four steps off": lambda values, step: values + 4 * step,
}


def _computes(call: Call, result: Any) -> bool:
    """Whether this is a quantized kernel with a tensor of its own as its result."""
    is_kernel = call.is_quantized and "quantize" not in call.operator.replace("quantized", "")
    return is_kernel and isinstance(result, torch.Tensor) and not call.function.is_view


def _spoiling(name: str, spoil: Callable[[torch.Tensor, float], torch.Tensor], call: Call) -> Any:
    result = call.run()
    if call.name != name or not _computes(call, result):
        return result
    if not result.is_quantized:
        return spoil(result, float(result.max() - result.min()) / 127)
    values = spoil(result.dequantize(), result.q_scale())
    return result.copy_(
        torch.quantize_per_tensor(values, result.q_scale(), result.q_zero_point(), result.dtype)
    )


def _kernels(trial: Trial) -> list[str]:
    names = {}

    def note(call: Call) -> Any:
        result = call.run()
        if _computes(call, result):
            names[call.name] = None
        return result

    run(Intercepted(trial.stages.lowered, note), trial.stages.inputs)
    return list(names)


def _failure(trial: Trial) -> Exception | None:
    try:
        trial.verify()
    except Exception as error:
        return error
    return None


def _fails(trial: Trial) -> bool:
    error = _failure(trial)
    return error is not None and trial.excuse(error) is None


def _raise_another_error(*_: object) -> Any:
    raise RuntimeError("something else")


def _faults_under(trial: Trial, error: Exception) -> Iterator[tuple[str, bool]]:
    yield "another error", _fails(replace(trial, quantize=_raise_another_error))
    if Failure.of(error).kind is not Wrong:
        return
    for name, (kind, spoil) in product(_kernels(trial), SPOILS.items()):
        with intercepting(partial(_spoiling, name, spoil)):
            yield f"{name} {kind}", _fails(trial)
    for stage, factor in (("prepared", 1.01), ("lowered", 1.2)):
        scaled = Net(lambda m, x, factor=factor: m.model(x) * factor, model=getattr(trial.stages, stage))
        stages = replace(trial.stages, **{stage: scaled})
        yield f"{stage} model scaled", _fails(replace(trial, quantize=lambda *_, stages=stages: stages))


def in_crossing() -> Iterator[Result]:
    seen: set[tuple[Defect, str]] = set()
    engines = [engine for engine in ENGINES if engine in torch.backends.quantized.supported_engines]
    for engine, flow, case in product(engines, (*STATIC, "fx_dynamic"), MODELS):
        if case.kernels_in(flow) is None or (flow not in STATIC and "linear" not in case.kernels):
            continue
        torch.backends.quantized.engine = engine
        torch.manual_seed(0)
        trial = Trial.of(flow, case)
        if all((defect, flow) in seen for defect, _ in trial.triggered):
            continue
        error = _failure(trial)
        if error and (defect := trial.excuse(error)) and (defect, flow) not in seen:
            seen.add((defect, flow))
            for fault, caught in isolated(partial(list, _faults_under(trial, error))):
                yield defect.id, f"{fault} in {flow}", caught


def _scaled(result: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda x: x if x.is_quantized else x * 2, result)


def _after(target: str, change: Callable[..., Any]) -> Callable[[], None]:
    """Has ``change(result, *arguments)`` follow each call of torch's function, and give any new result."""

    def inject() -> None:
        owner, _, name = f"torch.ao.{target}".rpartition(".")
        original = getattr(pkgutil.resolve_name(owner), name)

        def changed(*arguments: Any, **keywords: Any) -> Any:
            result = original(*arguments, **keywords)
            other = change(result, *arguments)
            return result if other is None else other

        setattr(pkgutil.resolve_name(owner), name, changed)

    return inject


def _double_logs(_: None, logger: Any, *__: Any) -> None:
    logger.stats["float"] = _scaled(logger.stats["float"])


def _double_later_outputs(_: Any, logger: Any, x: Any) -> None:
    logger.stats["tensor_val"][1:] = _scaled(logger.stats["tensor_val"][1:])


def _double_state(name: str) -> Callable[..., None]:
    def double(_: Any, model: Any, *__: Any) -> None:
        for key, value in model.state_dict().items():
            if key.endswith(name):
                value.mul_(2).add_(1)

    return double


def _in_result(change: Callable[..., None]) -> Callable[..., None]:
    return lambda result, *_: change(None, result)


def _zero_extra_value(attention: Any, *_: Any) -> None:
    attention.bias_v.fill_(0)


def _zero_weight(_: None, __: Any, quantized: Any, *___: Any) -> None:
    layer = quantized[1][0].orig_module
    layer.set_weight_bias(layer.weight().clone().fill_(0), layer.bias())


def _first_scaled(result: Any, *_: Any) -> Any:
    return _scaled(result[0]), *result[1:]


_ATTENTION = "nn.quantizable.MultiheadAttention"
_VISUALIZER = "quantization.fx._model_report.model_report_visualizer.ModelReportVisualizer"
_EQUALIZED = "quantization.fx._equalize._convert_equalization_ref"

IN_TOOLS: dict[str, tuple[str, Callable[[], None]]] = {
    "attention_batch_first": ("with_the_batch_first", _after(f"{_ATTENTION}.forward", _first_scaled)),
    "attention_bias_v_range": (
        "keeps_its_extra_value_qnnpack",
        _after("nn.quantized.MultiheadAttention.from_observed", _zero_extra_value),
    ),
    "attention_dequantize_loses_weights": (
        "dequantizes_plain_qnnpack",
        _after(f"{_ATTENTION}.forward", _first_scaled),
    ),
    "qnnpack_bias_correction_ignored": (
        "loses_the_mean_error_linear_all_batches_qnnpack",
        _after("quantization._correct_bias.bias_correction", _zero_weight),
    ),
    "equalize_constant_channel": (
        "pruned_channel_outgoing",
        _after("quantization._equalize.cross_layer_equalization", _double_state("weight")),
    ),
    "equalization_misses_functional_bias": (
        "bias_named_otherwise",
        _after(_EQUALIZED, _in_result(_double_state("v"))),
    ),
    "equalization_after_relu": (
        "topologies_relu_first",
        _after(_EQUALIZED, _in_result(_double_state("bias"))),
    ),
    "lstm_clips_joined_states": (
        "static_lstm_both_ways_batch_first_qnnpack",
        _after("nn.quantizable.LSTM.forward", lambda result, *_: (result[0], result[1][::-1])),
    ),
    "embedding_bag_ignores_mode": (
        "embedding_bag_mode_mean_qnnpack",
        _after("nn.quantized.EmbeddingBag.forward", lambda result, *_: _scaled(result)),
    ),
    "embedding_4bit_from_float": (
        "trained_embedding_four_bits_table_qnnpack",
        _after("nn.quantized.Embedding.forward", lambda result, *_: _scaled(result)),
    ),
    "fx_layer_after_standalone_stays_float": (
        "standalone_module_float_ends_by_name_qnnpack",
        _after("quantization.quantize_fx.convert_fx", _in_result(_double_state("last.bias"))),
    ),
    "fx_static_after_dynamic_stays_float": (
        "in_one_model_first_qnnpack",
        _after("nn.quantized.reference.Linear.forward", lambda result, *_: _scaled(result)),
    ),
    "model_report_channel_table": (
        "channel_table_of_a_model_narrowing",
        _after(f"{_VISUALIZER}._generate_channels_table", lambda table, *_: (table[0], table[1][:-1])),
    ),
    "model_report_plot_averages": (
        "plot_of_a_channel_feature_lopsided",
        _after(f"{_VISUALIZER}._get_plottable_data", lambda data, *_: (data[0], data[1][::-1], data[2])),
    ),
    "model_report_percentile_axis": (
        "ratio_of_maximum_to_percentile_axis_0_default",
        _after(
            "quantization.fx._model_report.model_report_observer.ModelReportObserver.forward",
            _double_state("average_percentile_ratio"),
        ),
    ),
    "model_report_per_channel_qat": (
        "in_use_qat_per_channel",
        _after(
            "quantization.fx._model_report.detector.PerChannelDetector._detect_per_channel_helper",
            lambda found, *_: {
                name: each | {"per_channel_quantization_supported": False} for name, each in found.items()
            },
        ),
    ),
    "shadow_logger_drops_samples": (
        "model_stub_batch_qnnpack",
        _after("ns._numeric_suite.ShadowLogger.forward", _double_logs),
    ),
    "fused_output_logged_twice": (
        "test_compare_model_outputs_qnnpack",
        _after("ns._numeric_suite.OutputLogger.forward", _double_later_outputs),
    ),
    "extracted_conv1d_weight_rank": (
        "test_extract_weights_conv1d_static_qnnpack",
        _after("ns.fx.weight_utils.get_qconv_fun_weight", lambda weight, *_: weight.clone().fill_(0)),
    ),
    "shadow_takes_quantized_module_for_float": (
        "shadows_quantized_hardswish_qnnpack",
        _after("ns._numeric_suite_fx.add_shadow_loggers", _raise_another_error),
    ),
    "multi_mapping_moves_entries": (
        "when_joined_second",
        _after(
            "ns.fx.qconfig_multi_mapping.QConfigMultiMapping.from_list_qconfig_mapping",
            lambda joined, *_: joined.qconfig_mappings_list[0].module_name_qconfigs.update(n=None),
        ),
    ),
    "observer_state_loses_eps": (
        "eager_model_custom",
        _after("quantization.load_observer_state_dict", _double_state("eps")),
    ),
    "per_channel_observer_old_state": (
        "use_plural_names",
        _after("quantization.PerChannelMinMaxObserver.load_state_dict", _double_state("max_val")),
    ),
    "example_inputs_optional_arguments": (
        "each_submodule_keyword",
        _after(
            "quantization.utils.get_fqn_to_example_inputs",
            lambda found, *_: found | {"block.0": (*found["block.0"], 0)},
        ),
    ),
}
"""For each excuse of a wrong result outside the crossing: the end of a test's name, and a second fault."""


class _ToolTrials:
    """A pytest plugin that replaces the test loop."""

    def __init__(self) -> None:
        self.results: list[Result] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for defect in (*catalog("passes"), *catalog("kernels")):
            if defect.id in IN_TOOLS:
                for backend in defect.backends:
                    replay(defect, backend)  # Before the fault, which could otherwise withdraw the excuse.
                name, inject = IN_TOOLS[defect.id]
                tests = [item for item in session.items if item.name.endswith(name)]
                if not tests:
                    raise LookupError(f"no test's name ends with {name}")
                self.results.append((defect.id, f"a second fault in {name}", is_caught(inject, tests)))
        return True


def in_tools() -> list[Result]:
    plugin = _ToolTrials()
    run_pytest(["suites/passes", "-m", "not torchao"], plugin)
    return plugin.results


def measure() -> Iterable[Figure]:
    torch.set_num_threads(1)
    for place, results in (("tool suites", in_tools()), ("crossing", list(in_crossing()))):
        for excuse, fault, caught in results:
            if not caught:
                print(f"missed under {excuse}: {fault}", file=sys.stderr)
        catches, excuses = sum(caught for *_, caught in results), len({excuse for excuse, *_ in results})
        share = f"{catches} of {len(results)} ({catches / len(results):.1%})"
        yield Figure(f"Second faults caught under {excuses} excuses of the {place}", share, "", "")
