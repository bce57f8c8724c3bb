from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import matmul


@instantiate_operator_tests(matmul.OPERATORS)
class TestMatmul:
    pass
