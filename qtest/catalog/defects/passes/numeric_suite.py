"""Known defects of the numeric suites."""

import torch
import torch.nn.functional as F
from torch import nn

from qtest.defects import ENGINES, Raises, Wrong, defect
from qtest.defects.tensors import qint8, quantized


@defect(
    op="compare_model_stub",
    backends=ENGINES,
    condition="The batch holds more than one sample.",
    symptom=Wrong("shape"),
    workaround="Pass a `logger_cls` of your own.",
)
def shadow_logger_drops_samples(trigger: bool) -> None:
    """ShadowLogger takes a batch for an LSTM's tuple, and logs only its first sample."""
    from torch.ao.ns._numeric_suite import ShadowLogger

    logger, batch = ShadowLogger(), torch.ones(2 if trigger else 1, 3)
    logger(batch, batch)
    assert logger.stats["float"][0].shape == batch.shape, "the shape changed"


@defect(
    op="add_shadow_loggers",
    backends=ENGINES,
    condition="The shadowing model calls a function with an argument that is None or text, such as no bias.",
    symptom=Wrong("handling for kwarg of type"),
    workaround="Use the module form of the operator.",
)
def shadow_copy_refuses_none(trigger: bool) -> None:
    """add_shadow_loggers cannot copy a call such as F.linear(x, weight, None)."""
    from torch.ao.ns import _numeric_suite_fx as suite

    class Model(nn.Linear):
        def forward(self, input: torch.Tensor) -> torch.Tensor:
            return F.linear(input, self.weight, bias=None if trigger else self.bias)

    suite.add_shadow_loggers("a", Model(1, 1), "b", Model(1, 1), suite.OutputLogger)


@defect(
    op="QConfigMultiMapping.from_list_qconfig_mapping",
    backends=ENGINES,
    condition="A later mapping has an entry that an earlier one lacks.",
    symptom=Wrong(),
    workaround="Give every mapping the same keys.",
)
def multi_mapping_moves_entries(trigger: bool) -> None:
    """Joining qconfig mappings moves an entry into the first of them."""
    from torch.ao import quantization as tq
    from torch.ao.ns.fx.qconfig_multi_mapping import QConfigMultiMapping

    mappings = [tq.QConfigMapping(), tq.QConfigMapping()]
    mappings[trigger].set_module_name("conv", tq.default_qconfig)
    joined = QConfigMultiMapping.from_list_qconfig_mapping(mappings).qconfig_mappings_list
    assert joined[trigger].module_name_qconfigs["conv"] is not None


@defect(
    op="add_loggers",
    backends=ENGINES,
    condition="A method or untyped function gets the wanted argument by keyword, after positional ones.",
    symptom=Raises("IndexError: list index out of range"),
    workaround="Pass the argument by position.",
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
    backends=ENGINES,
    condition="The shadowing model calls a function with several overloads, such as F.conv2d or torch.tanh.",
    symptom=Raises("RuntimeError: .* the schema match was ambiguous"),
    workaround="Use the module form of the operator.",
)
def shadow_copy_refuses_overloads(trigger: bool) -> None:
    """add_shadow_loggers cannot copy a call of an overloaded function."""
    from torch.ao.ns import _numeric_suite_fx as suite

    model = torch.fx.symbolic_trace(lambda x: torch.tanh(F.elu(x)) if trigger else F.relu(F.elu(x)))
    suite.add_shadow_loggers("a", model, "b", model, suite.OutputLogger)


@defect(
    op="add_shadow_loggers",
    backends=ENGINES,
    condition="The quantized module derives from its float class, as Hardswish, LeakyReLU and ELU do.",
    symptom=(Wrong(), Raises("(NotImplemented|Runtime)Error: .*(Quantized|quantized)")),
    workaround="Compare such layers with `add_loggers`.",
)
def shadow_takes_quantized_module_for_float(trigger: bool) -> None:
    """Some quantized modules are taken for float ones, so that their shadows get quantized input."""
    from torch.ao.nn import quantized as nnq
    from torch.ao.ns import _numeric_suite_fx as suite
    from torch.ao.ns.fx import mappings, utils

    layers = nn.Sequential(nnq.Hardswish(1.0, 0) if trigger else nnq.Linear(1, 1))
    model = torch.fx.GraphModule(layers, suite.NSTracer([], []).trace(layers))
    _, call, _ = model.graph.nodes
    types = mappings.get_node_type_to_io_type_map()
    taken, _ = utils.get_node_first_input_and_output_type(call, model, suite.OutputLogger, types)
    assert taken.name == "INT8"


@defect(
    op="prepare_n_shadows_model",
    backends=ENGINES,
    condition="A subgraph starts with a call that gets a tensor by keyword, as in F.linear(x, w, bias=b).",
    symptom=Raises("TypeError: forward.. got an unexpected keyword argument"),
    workaround="Pass tensors by position.",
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
    backends=ENGINES,
    condition="The quantized model calls F.conv1d.",
    symptom=Wrong("shape"),
    workaround="Squeeze dimension 2 of the quantized weight.",
)
def extracted_conv1d_weight_rank(trigger: bool) -> None:
    """A quantized F.conv1d's weight comes out with four dimensions, so that comparisons broadcast."""
    from torch.ao.ns.fx.weight_utils import get_qconv_fun_weight

    rank = 1 if trigger else 2
    weight, ones = qint8(torch.ones((2, 3) + (1,) * rank)), [1] * rank
    root, graph = nn.Module(), torch.fx.Graph()
    root.packed = getattr(quantized, f"conv{rank}d_prepack")(weight, None, ones, ones, ones, 1)
    call = graph.call_function(getattr(quantized, f"conv{rank}d"), (None, graph.get_attr("packed")))
    assert get_qconv_fun_weight(call, torch.fx.GraphModule(root, graph)).shape == weight.shape, "wrong shape"


@defect(
    op="compare_model_outputs",
    backends=ENGINES,
    condition="The float model has a fused module, such as ConvReLU2d.",
    symptom=Wrong("length"),
    workaround="Take every second float output of such a module.",
)
def fused_output_logged_twice(trigger: bool) -> None:
    """Each output of a fused float module is logged twice, so that batches pair up wrongly."""
    from torch.ao.nn.intrinsic import LinearReLU
    from torch.ao.ns import _numeric_suite as suite

    model = nn.Sequential(LinearReLU(nn.Linear(1, 1), nn.ReLU()) if trigger else nn.Linear(1, 1))
    suite.prepare_model_outputs(model, nn.Sequential())
    model(torch.ones(1))
    assert len(suite.get_logger_dict(model)["0.stats"]["tensor_val"]) == 1, "the log's length is wrong"
