from qtest.catalog.operators import pooling
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(pooling.OPERATORS, share_samples=True)
class TestPooling:
    pass
