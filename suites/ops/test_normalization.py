from qtest.catalog.operators import normalization
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(normalization.OPERATORS, share_samples=True)
class TestNormalization:
    pass
