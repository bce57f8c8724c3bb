from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import pooling


@instantiate_operator_tests(pooling.OPERATORS)
class TestPooling:
    pass
