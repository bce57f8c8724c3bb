from qtest.catalog.operators import shape
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(shape.OPERATORS, share_samples=True)
class TestShape:
    pass
