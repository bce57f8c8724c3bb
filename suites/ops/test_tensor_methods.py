from qtest.catalog.operators import tensor_methods
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(tensor_methods.OPERATORS, share_samples=True)
class TestTensorMethods:
    pass
