"""Runs every example in the docstrings of torch's quantization packages."""

import warnings
from importlib import import_module

import pytest
import torch
import torch.ao.quantization as tq
from torch import nn

from qtest import instantiate_backend_tests, parametrize, subtest
from qtest.catalog.defects.passes.compatibility import stale_docstring_examples
from qtest.defects import known
from qtest.graph import fx
from qtest.graph.assertions import assert_agree
from qtest.graph.cases import Net
from qtest.suites.passes.compatibility.docstrings import examples

pytestmark = pytest.mark.flow("eager", "fx")

EXAMPLES = examples()
NOT_PROGRAMS = {
    "compare_model_stub": "needs torchvision",
    "fx._model_report.": "describes a session with models and libraries of the reader's own",
    "fx.custom_config.PrepareCustomConfig": "names classes of the reader's own",
    "fx.custom_config.ConvertCustomConfig": "names classes of the reader's own",
    "get_custom_module_class_keys": "shows a value, not code",
    "dynamic.modules.conv.ConvTranspose": "uses an input that it never makes",
    "QConfigMapping": "leaves out its line continuations",
    "QConfigMultiMapping": "leaves out its line continuations",
}
STALE = (
    ".linear_relu.LinearLeakyReLU",
    ".linear_relu.LinearTanh",
    "qat.modules.linear_relu.LinearReLU",
    "quantized.modules.linear_relu.LinearReLU",
    "quantizable.modules.rnn.LSTM",
    "quantized.modules.rnn.LSTM",
    *(f".conv.ConvTranspose{rank}d" for rank in (1, 2, 3)),
    "_fuse_linear_bn_leaky_relu",
    "compare_model_outputs",
    *(f".fuse_{parts}" for parts in ("conv_bn", "conv_bn_relu", "linear_bn", "convtranspose_bn", "fx")),
)
# What `output` holds at the end, worked out from each example's arguments.
SHAPES = {
    "Linear": (128, 30),
    "LinearReLU": (128, 30),
    "Conv1d": (20, 33, 49),
    "Conv2d": (20, 33, 26, 100),
    "Conv3d": (20, 33, 56, 26, 26),
    "LSTM": (5, 3, 20),
    "GRU": (5, 3, 20),
    "Embedding": (9, 12),
    "EmbeddingBag": (5, 12),
    "ReLU6": (2,),
    "fuse_modules": (8, 2, 5),
}


def example_cases():
    for (module, name), code in EXAMPLES.items():
        short = module.removeprefix("torch.ao.").replace("modules.", "").replace(".", "_")
        slow = [pytest.mark.nightly] if name.endswith("3d") and name[0].isupper() else []
        yield subtest((module, name, code), name=f"{short}_{name.replace('.', '_')}", decorators=slow)


def to_be_fused():
    layers = {"conv1": nn.Conv1d(2, 2, 1), "bn1": nn.BatchNorm1d(2), "relu1": nn.ReLU()}
    layers["submodule"] = nn.ModuleDict({"conv": nn.Conv1d(2, 2, 1), "relu": nn.ReLU()})
    return Net(lambda m, x: m.relu1(m.bn1(m.conv1(x))), **layers)


def readers_names(x):
    """What the examples take the reader to have at hand."""
    model = nn.Sequential(tq.QuantStub(), nn.Linear(5, 5), tq.DeQuantStub()).eval()
    model.qconfig = tq.default_qconfig

    class Foo:
        def __init__(self, cur_time=None, **_):
            self.creation_time = cur_time

    return {
        "torch": torch,
        "nn": nn,
        "tq": tq,
        "nnq": torch.ao.nn.quantized,
        "warnings": warnings,
        "model": model,
        "float_model": model,
        "M": to_be_fused,
        "data": x,
        "input": x,
        "data_loader": [(x, None)],
        "sample_inference_data": [(x, None)],
        "train_data": [],
        "module_swap_list": [nn.Linear],
        "compute_error": torch.dist,
        "List": list,
        "Foo": Foo,
        "get_time_func": object,
    }


@instantiate_backend_tests
class TestQuantizationDocs:
    @parametrize("module, name, code", example_cases())
    def test_example(self, module, name, code):
        path, x = f"{module}.{name}", torch.randn(8, 2, 5)
        if reason := next((reason for part, reason in NOT_PROGRAMS.items() if part in path), None):
            pytest.skip(f"the example {reason}")
        names = vars(import_module(module)) | readers_names(x)
        if "qmodel" in code or "q_model" in code:
            names["qmodel"] = names["q_model"] = tq.quantize(
                names["model"], tq.default_eval_fn, [[(x, None)]]
            )
        if "(prepared_model)" in code:
            names["prepared_model"] = fx.static(names["model"], [(x,)]).prepared
        if name == "prepare_model_with_stubs":
            names["Logger"] = names["ShadowLogger"]
        with warnings.catch_warnings(), known(stale_docstring_examples, when=path.endswith(STALE)):
            exec(compile(code, path, "exec"), names)
        if name in SHAPES:
            assert names["output"].shape == SHAPES[name]
        for result in {"prepared_model", "quantized_model", "reference_quantized_model"} & set(names):
            if name != "prepare_qat_fx":  # Its fake quantization has seen no data.
                assert_agree(names["float_model"], names[result], (x,), 20)

    def test_the_examples_are_found(self):
        found = [f"{module}.{name}" for module, name in EXAMPLES]
        assert len(found) >= 70 and "torch.ao.quantization.quantize_fx.prepare_fx" in found
