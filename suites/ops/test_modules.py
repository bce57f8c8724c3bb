from qtest.catalog.operators import modules, recurrent_modules
from qtest.operators.suite import instantiate_operator_tests


@instantiate_operator_tests(modules.STATIC, share_samples=True)
class TestStaticQuantizedModule:
    pass


@instantiate_operator_tests([*modules.DYNAMIC, *recurrent_modules.DYNAMIC], share_samples=True)
class TestDynamicQuantizedModule:
    pass


@instantiate_operator_tests([*modules.REFERENCE, *recurrent_modules.REFERENCE], share_samples=True)
class TestReferenceQuantizedModule:
    pass
