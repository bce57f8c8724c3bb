from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import tensor_methods


@instantiate_operator_tests(tensor_methods.OPERATORS)
class TestTensorMethods:
    pass
