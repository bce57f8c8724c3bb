from qtest.catalog.operators import recurrent
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(recurrent.OPERATORS, share_samples=True)
class TestDynamicQuantizedRNN:
    pass
