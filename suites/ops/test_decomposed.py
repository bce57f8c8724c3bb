from qtest.catalog.operators import decomposed
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(decomposed.OPERATORS, share_samples=True)
class TestDecomposed:
    pass
