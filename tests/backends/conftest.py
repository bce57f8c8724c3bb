from tests.parametrize.conftest import project  # noqa: F401
