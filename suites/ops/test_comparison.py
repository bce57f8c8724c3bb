from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import comparison


@instantiate_operator_tests(comparison.OPERATORS)
class TestComparison:
    pass
