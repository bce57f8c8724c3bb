from qtest.catalog.operators import reduction
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(reduction.OPERATORS, share_samples=True)
class TestReduction:
    pass
