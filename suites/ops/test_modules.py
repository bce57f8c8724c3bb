from qtest.operators.suite import instantiate_operator_tests
from qtest.operators.tables import modules


@instantiate_operator_tests(modules.STATIC)
class TestStaticQuantizedModule:
    pass


@instantiate_operator_tests(modules.DYNAMIC)
class TestDynamicQuantizedModule:
    pass


@instantiate_operator_tests(modules.REFERENCE)
class TestReferenceQuantizedModule:
    pass
