from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import recurrent


@instantiate_operator_tests(recurrent.OPERATORS)
class TestDynamicQuantizedRNN:
    pass
