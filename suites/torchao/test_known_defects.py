from qtest import instantiate_parametrized_tests
from qtest.defects import catalog
from qtest.defects.suite import replay_test


@instantiate_parametrized_tests
class TestKnownTorchaoDefects:
    test_replay = replay_test(catalog("torchao"))
