from qtest.catalog.operators import packing
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(packing.OPERATORS, share_samples=True)
class TestPacking:
    pass
