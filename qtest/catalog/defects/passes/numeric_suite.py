"""Known defects of the numeric suites."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from qtest.defects import Raises, Severity, Wrong, defect
from qtest.defects.tensors import qint8, quantized


@defect(
    op="compare_model_stub",
    condition="The batch holds more than one sample.",
    symptom=Wrong("shape", instead="it logs the first sample"),
    workaround="Pass a `logger_cls` of your own.",
)
def shadow_logger_drops_samples(trigger: bool, workaround: bool = False) -> None:
    """ShadowLogger takes a batch for an LSTM's tuple, and logs only its first sample."""
    from torch.ao.ns._numeric_suite import ShadowLogger

    class BatchLogger(nn.Module):
        def forward(self, quantized: torch.Tensor, floating: torch.Tensor) -> None:
            self.stats = {"quantized": [quantized], "float": [floating]}

    logger: Any = BatchLogger() if workaround else ShadowLogger()
    batch = torch.ones(2 if trigger else 1, 3)
    logger(batch, batch)
    shape = logger.stats["float"][0].shape
    assert shape == batch.shape, f"logged the shape {shape}, expected {batch.shape}"


@defect(
    op="add_shadow_loggers",
    condition="The shadowing model calls a function with an argument that is None or text, such as no bias.",
    symptom=Raises("AssertionError: handling for kwarg of type"),
    severity=Severity.LIMIT,
    workaround="Use the module form of the operator.",
    control_is_workaround=True,
)
def shadow_copy_refuses_none(trigger: bool) -> None:
    """add_shadow_loggers cannot copy a call such as F.linear(x, weight, None)."""
    from torch.ao.ns import _numeric_suite_fx as suite

    class Model(nn.Linear):
        def forward(self, input: torch.Tensor) -> torch.Tensor:
            return F.linear(input, self.weight, bias=None)

    model = Model(1, 1) if trigger else nn.Sequential(nn.Linear(1, 1, bias=False))
    suite.add_shadow_loggers("a", model, "b", model, suite.OutputLogger)


@defect(
    op="QConfigMultiMapping.from_list_qconfig_mapping",
    condition="A later mapping has an entry that an earlier one lacks.",
    symptom=Wrong("^the entry", instead="the first mapping has the entry, and the others None"),
    workaround="Give every mapping the same keys.",
    control_is_workaround=True,
)
def multi_mapping_moves_entries(trigger: bool) -> None:
    """Joining qconfig mappings moves an entry into the first of them."""
    from torch.ao import quantization as tq
    from torch.ao.ns.fx.qconfig_multi_mapping import QConfigMultiMapping

    mappings = [tq.QConfigMapping(), tq.QConfigMapping()]
    mappings[1].set_module_name("conv", tq.default_qconfig)
    if not trigger:
        mappings[0].set_module_name("conv", tq.default_dynamic_qconfig)
    joined = QConfigMultiMapping.from_list_qconfig_mapping(mappings).qconfig_mappings_list
    assert joined[1].module_name_qconfigs["conv"] is not None, "the entry is None, expected its qconfig"


@defect(
    op="add_loggers",
    condition="A method or untyped function gets the wanted argument by keyword, after positional ones.",
    symptom=Raises("IndexError: list index out of range"),
    workaround="Pass the argument by position.",
    control_is_workaround=True,
)
def numeric_suite_keyword_input(trigger: bool) -> None:
    """get_normalized_nth_input adds the number of positional arguments where it should subtract it."""
    from torch.ao.ns.fx.utils import get_normalized_nth_input

    model = torch.fx.symbolic_trace(lambda x: x.to(dtype=torch.half) if trigger else x.to(torch.half))
    _, cast, _ = model.graph.nodes
    found: object = get_normalized_nth_input(cast, model, 1)
    assert found == torch.half


@defect(
    op="add_shadow_loggers",
    condition="The shadowing model calls a function with several overloads, such as F.conv2d or torch.tanh.",
    symptom=Raises("RuntimeError: .* the schema match was ambiguous"),
    workaround="Use the module form of the operator.",
    control_is_workaround=True,
)
def shadow_copy_refuses_overloads(trigger: bool) -> None:
    """add_shadow_loggers cannot copy a call of an overloaded function."""
    from torch.ao.ns import _numeric_suite_fx as suite

    model = (
        torch.fx.symbolic_trace(lambda x: torch.tanh(F.elu(x)))
        if trigger
        else nn.Sequential(nn.ELU(), nn.Tanh())
    )
    suite.add_shadow_loggers("a", model, "b", model, suite.OutputLogger)


@defect(
    op="add_shadow_loggers",
    condition="The quantized module derives from its float class, as Hardswish, LeakyReLU and ELU do.",
    symptom=(
        Wrong("quantized input", instead="the float shadow gets the quantized input"),
        Raises("(NotImplemented|Runtime)Error: .*(Quantized|quantized)"),
    ),
    workaround="Remove the float class from `mods_io_type_fp32` in the `node_type_to_io_type_map`.",
)
def shadow_takes_quantized_module_for_float(trigger: bool, workaround: bool = False) -> None:
    """Some quantized modules are taken for float ones, so that their shadows get quantized input."""
    from torch.ao.nn import quantized as nnq
    from torch.ao.ns import _numeric_suite_fx as suite
    from torch.ao.ns.fx import mappings, utils

    layers = nn.Sequential(nnq.Hardswish(1.0, 0) if trigger else nnq.Linear(1, 1))
    model = torch.fx.GraphModule(layers, suite.NSTracer([], []).trace(layers))
    _, call, _ = model.graph.nodes
    types = mappings.get_node_type_to_io_type_map()
    if workaround:
        types["mods_io_type_fp32"].remove(nn.Hardswish)
    taken, _ = utils.get_node_first_input_and_output_type(call, model, suite.OutputLogger, types)
    assert taken.name == "INT8", f"its quantized input is taken for {taken.name}, expected INT8"


@defect(
    op="prepare_n_shadows_model",
    condition="A subgraph starts with a call that gets a tensor by keyword, as in F.linear(x, w, bias=b).",
    symptom=Raises("TypeError: forward.. got an unexpected keyword argument"),
    workaround="Pass tensors by position.",
    control_is_workaround=True,
)
def n_shadows_keyword_tensor(trigger: bool) -> None:
    """An N-shadows model calls its shadows with keywords that they do not take."""
    from torch.ao import quantization as tq
    from torch.ao.ns import _numeric_suite_fx as suite
    from torch.ao.ns.fx.qconfig_multi_mapping import QConfigMultiMapping
    from torch.ao.quantization.backend_config import get_native_backend_config

    model = torch.fx.symbolic_trace(lambda x: torch.add(x, other=x) if trigger else torch.add(x, x))
    candidates, x = QConfigMultiMapping().set_global([tq.default_qconfig]), torch.ones(1)
    suite.prepare_n_shadows_model(model, (x,), candidates, get_native_backend_config())(x)


@defect(
    op="extract_weights",
    condition="The quantized model calls F.conv1d.",
    symptom=Wrong("shape", instead="the right weight has a further dimension of 1"),
    workaround="Squeeze dimension 2 of the quantized weight.",
)
def extracted_conv1d_weight_rank(trigger: bool, workaround: bool = False) -> None:
    """A quantized F.conv1d's weight comes out with four dimensions, so that comparisons broadcast."""
    from torch.ao.ns.fx.weight_utils import get_qconv_fun_weight

    rank = 1 if trigger else 2
    weight, ones = qint8(torch.ones((2, 3) + (1,) * rank)), [1] * rank
    root, graph = nn.Module(), torch.fx.Graph()
    root.packed = getattr(quantized, f"conv{rank}d_prepack")(weight, None, ones, ones, ones, 1)
    call = graph.call_function(getattr(quantized, f"conv{rank}d"), (None, graph.get_attr("packed")))
    found = get_qconv_fun_weight(call, torch.fx.GraphModule(root, graph))
    shape = (found.squeeze(2) if workaround else found).shape
    assert shape == weight.shape, f"got the shape {shape}, expected {weight.shape}"


@defect(
    op="compare_model_outputs",
    condition="The float model has a fused module, such as ConvReLU2d.",
    symptom=Wrong("length", instead="each float output of that module stands there twice"),
    workaround="Take every second float output of such a module.",
)
def fused_output_logged_twice(trigger: bool, workaround: bool = False) -> None:
    """Each output of a fused float module is logged twice, so that batches pair up wrongly."""
    from torch.ao.nn.intrinsic import LinearReLU
    from torch.ao.ns import _numeric_suite as suite

    model = nn.Sequential(LinearReLU(nn.Linear(1, 1), nn.ReLU()) if trigger else nn.Linear(1, 1))
    suite.prepare_model_outputs(model, nn.Sequential())
    model(torch.ones(1))
    log = suite.get_logger_dict(model)["0.stats"]["tensor_val"][:: 2 if workaround else 1]
    assert len(log) == 1, f"the log's length is {len(log)}, expected 1"
