"""Holds the records to torchao's own lists of configs, tensor subclasses and their operations."""

import fnmatch
import re
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import torch

from qtest import instantiate_parametrized_tests, parametrize
from qtest.catalog.torchao import all_operators
from qtest.catalog.torchao.builders.operations import steps_of
from qtest.catalog.torchao.subclasses import SUBCLASSES
from qtest.defects import catalog, unsupported
from qtest.operators.axes import Axes
from qtest.operators.execution import execute
from qtest.operators.program import program

RECORDED = sorted({subclass.name.partition(".")[0] for subclass in SUBCLASSES})
UNTESTED_CONFIGS = {
    "needs mslk": "Float8DynamicActivationInt4WeightConfig",
    "needs torchao's C++ kernels": (
        "Int8DynamicActivationInt4WeightConfig Float8DynamicActivationFloat8WeightOpaqueTensorConfig"
    ),
    "needs gemlite": "UIntxWeightOnlyConfig Int8DynamicActivationUIntxWeightConfig",
    "needs coremltools": "GroupwiseLutWeightConfig",
    "needs triton": (
        "BlockSparseWeightConfig Float8BlockwiseLinearConfig MXFP8TrainingOpConfig NVFP4TrainingConfig"
    ),
    "declares itself broken": "IntNWeightOnlyConfig",
}
UNTESTED_SUBCLASSES = {
    "cannot be made on a CPU": (
        "Int4PlainInt32Tensor Int4PreshuffledTensor Int4TilePackedTo4dTensor IntxOpaqueTensor "
        "Float8OpaqueTensor Float8Sparse2x4_1DData1DMetadataTensor Float8Sparse2x4_2DData2DMetadataTensor "
        "BlockSparseTensor Int8LutTensor CodebookQuantizedPackedTensor UIntxBitPackedTensor "
        "SwizzleTensor"
    ),
    "only watches products, in test_calibration.py": "GPTQObserverTensor",
    "is made by no config": (
        "TorchAOBaseTensor TrainingWeightWrapperBaseTensor MapTensor MultiTensor "
        "ActivationLoggingTensor BitNetPacked2bitLinearWeight "
        "UintxTensor _AffineFakeQuantizedTensor"
    ),
}
# Patterns over "class:operation".
UNTESTED_OPERATIONS = {
    "needs a GPU": (
        "*:aten._pin_memory.* NF4Tensor:*cuda* NVFP4Tensor:aten._grouped_mm.* *Float8Tensor:aten.conv* "
        "Int4Tensor:*mm* Int4Tensor:*linear*"
    ),
    "is listed, and never looked up": "MXTensor:[!a]* NVFP4Tensor:[!a]* NF4Tensor:detach",
    "means nothing without its scale": "Float8TrainingTensor:aten.fill_.*",
}
TESTED_ELSEWHERE = {
    "in the records of the configs": "*:aten.linear.default *TrainingLinearWeight:linear",
    "in test_distributed.py": "*:*c10d*",
    "in test_optimizers.py": "Int8QuantizedTrainingLinearWeight:aten.add*",
    "in test_float8_training.py": " ".join(
        f"Float8TrainingTensor:aten.{name}.*"
        for name in ("mm", "matmul", "addmm", "copy_", "index_put_", "_to_copy")
    ),
}


def listed(table):
    return " ".join(table.values()).split()


@cache
def sources():
    """Read and not imported, because the modules that need another package cannot be."""
    (folder,) = find_spec("torchao").submodule_search_locations
    return "\n".join(path.read_text("utf-8") for path in Path(folder).rglob("*.py"))


def tables_of(kind):
    """The tables in which a subclass looks up its operations."""
    from torchao.float8.float8_ops import FLOAT8_OPS_TABLE
    from torchao.quantization.quantize_.workflows.nf4 import nf4_tensor

    if kind.__name__ == "NF4Tensor":
        return [nf4_tensor.NF4_OPS_TABLE, nf4_tensor.NF4_TORCH_FUNCTIONS]
    if kind.__name__ == "Float8TrainingTensor":
        return [FLOAT8_OPS_TABLE]
    if not hasattr(kind, "_ATEN_OP_TABLE"):
        return []
    return [kind._ATEN_OP_TABLE[kind], kind._TORCH_FN_TABLE[kind]]


def subclass_named(name):
    kinds = [torch.Tensor]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return next(kind for kind in kinds if kind.__name__ == name)


def noting(handler, note):
    def noted(*args, **kwargs):
        note()
        return handler(*args, **kwargs)

    return noted


@instantiate_parametrized_tests
class TestTorchaoCensus:
    def test_every_config_has_a_record_or_a_reason(self):
        registered = set(re.findall(r"(?m)^@register_quantize_module_handler\((\w+)\)", sources()))
        calls = "\n".join(f"{operator.prepare}\n{operator.call}" for operator in all_operators())
        used = {name for name in registered if re.search(rf"\b{name}\(", calls)}
        assert "Int8WeightOnlyConfig" in used
        assert registered - used <= set(listed(UNTESTED_CONFIGS)) <= registered

    def test_every_subclass_has_a_record_or_a_reason(self):
        defined = set(re.findall(r"(?m)^class (\w+)\((?:TorchAOBaseTensor|torch\.Tensor)\)", sources()))
        assert defined - set(RECORDED) == set(listed(UNTESTED_SUBCLASSES))

    @parametrize("name", RECORDED, name_fn=str)
    def test_every_operation_is_called(self, ao, monkeypatch, name):
        records = [subclass.record() for subclass in SUBCLASSES if subclass.name.partition(".")[0] == name]
        execute(program(records[0], Axes(records[0], 0).typical))
        waiting = set()
        for table in tables_of(subclass_named(name)):
            for operation, handler in table.items():
                label = f"{name}:{operation if hasattr(operation, 'namespace') else operation.__name__}"
                waiting.add(label)
                monkeypatch.setitem(table, operation, noting(handler, partial(waiting.discard, label)))
        for record in records:
            for case in Axes(record, 0).values():
                if waiting and len(steps_of(case)) == 1:
                    execute(program(record, case))
        patterns = [*listed(UNTESTED_OPERATIONS), *listed(TESTED_ELSEWHERE)]
        assert not sorted(
            label for label in waiting if not any(fnmatch.fnmatch(label, each) for each in patterns)
        )

    @parametrize("name", listed(UNTESTED_CONFIGS), name_fn=str)
    def test_untested(self, name):
        """A skip for each, so that the report counts what is left out."""
        (reason,) = (reason for reason, names in UNTESTED_CONFIGS.items() if name in names.split())
        unsupported(f"{name} {reason}")

    def test_every_pattern_of_a_defect_matches_a_record(self):
        names = [operator.name for operator in all_operators()]
        patterns = [pattern for defect in catalog("torchao") for pattern in defect.operators]
        assert [pattern for pattern in patterns if not fnmatch.filter(names, pattern)] == []
