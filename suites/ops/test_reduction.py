from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import reduction


@instantiate_operator_tests(reduction.OPERATORS)
class TestReduction:
    pass
