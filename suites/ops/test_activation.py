from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import activation


@instantiate_operator_tests(activation.OPERATORS)
class TestActivation:
    pass
