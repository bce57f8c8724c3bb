from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import packing


@instantiate_operator_tests(packing.OPERATORS)
class TestPacking:
    pass
