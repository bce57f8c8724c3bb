from qtest.catalog.operators import matmul
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(matmul.OPERATORS, share_samples=True)
class TestMatmul:
    pass
