from qtest.catalog.operators import special_linear
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(special_linear.OPERATORS, share_samples=True)
class TestSpecialLinear:
    pass
