from qtest.catalog.operators import comparison
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(comparison.OPERATORS, share_samples=True)
class TestComparison:
    pass
