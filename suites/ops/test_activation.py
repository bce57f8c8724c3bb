from qtest.catalog.operators import activation
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(activation.OPERATORS, share_samples=True)
class TestActivation:
    pass
