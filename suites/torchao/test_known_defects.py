import pytest

from qtest import instantiate_parametrized_tests
from qtest.defects import catalog
from qtest.defects.suite import replay_test

# These compile, or start another interpreter.
SLOW = ("compiled_int8_weights_crash", "int4_checkpoint_depends_on_isa")


@instantiate_parametrized_tests
class TestKnownTorchaoDefects:
    test_replay = replay_test([defect for defect in catalog("torchao") if defect.id not in SLOW])


@pytest.mark.nightly
@instantiate_parametrized_tests
class TestKnownSlowTorchaoDefects:
    test_replay = replay_test([defect for defect in catalog("torchao") if defect.id in SLOW])
