"""Holds the operator records to the dispatcher's own list."""

import re
from pathlib import Path

from qtest import instantiate_backend_tests
from qtest.catalog.operators import all_operators, families
from qtest.defects import ENGINES
from qtest.generation.backends import REGISTRY
from qtest.operators.census import NAMESPACES, listed, reached

# The other engines have no float16 packing. An operator with a record says such things in `backends`.
PACKED_BY_FBGEMM_ALONE = {"quantized::linear_prepack_fp16", "quantized::make_quantized_cell_params_fp16"}
# These call FBGEMM on every engine, which refuses or crashes on Arm.
NEEDING_X86 = {"quantized::make_quantized_cell_params", "quantized::linear_dynamic_fp16_unpacked_weight"}


@instantiate_backend_tests(only_for=ENGINES)
class TestCensus:
    def test_every_listed_operator_is_called_and_checked(self, backend):
        operators = all_operators()
        absent = {operator.name for operator in operators if not operator.is_on(backend.engine)}
        if backend.engine not in ("x86", "fbgemm"):
            absent |= PACKED_BY_FBGEMM_ALONE
        if REGISTRY.all()["fbgemm"].missing():
            absent |= NEEDING_X86
        everything = {name for namespace in NAMESPACES for name in listed(namespace)}
        unchecked = sorted(everything - absent - reached(operators).keys())
        assert not unchecked, f"no record calls these and gets the right result: {', '.join(unchecked)}"


def test_every_family_has_a_suite():
    sources = "".join(path.read_text("utf-8") for path in Path(__file__).parent.glob("test_*.py"))
    assert [family for family in families() if not re.search(rf"\b{family}\.[A-Z]", sources)] == []
