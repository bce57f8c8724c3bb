"""``mock.patch`` passes its mocks from the innermost patch outwards, wherever our decorators stand."""

import pytest

TESTS = """
    import os
    from unittest import mock

    {class_decorators}
    class TestIt({base}):
        @parametrize("x", [1, 2])
        @mock.patch("os.getlogin")
        def test_below(self, first, outer, x):
            assert (first, outer) == (os.getlogin, os.nice)

        @mock.patch.object(os, "getpgrp")
        @parametrize("x", [1, 2])
        @mock.patch("os.getlogin")
        def test_around(self, first, second, outer, x):
            assert (first, second, outer) == (os.getlogin, os.getpgrp, os.nice)

        @parametrize("x", [subtest(1, decorators=[mock.patch("os.getpgrp", "own")]), 2])
        @mock.patch.dict(os.environ, PATCHED="1")
        @mock.patch("os.getlogin")
        def test_one_case(self, first, outer, x):
            assert (first, outer, os.getpgrp == "own") == (os.getlogin, os.nice, x == 1)

        @parametrize("x", [1, 2])
        @mock.patch.multiple("os", getlogin=mock.DEFAULT, getpgrp=mock.DEFAULT)
        def test_keywords(self, outer, x, getlogin, getpgrp):
            assert (outer, getlogin, getpgrp) == (os.nice, os.getlogin, os.getpgrp)

        @parametrize("x", [1, 2])
        @mock.patch("os.getlogin")
        async def test_async(self, first, outer, x):
            assert (first, outer) == (os.getlogin, os.nice)
"""
PATCH, INSTANTIATE = '@mock.patch("os.nice")', "@instantiate_parametrized_tests"


@pytest.mark.parametrize("base", ["", "unittest.TestCase"])
@pytest.mark.parametrize("decorators", [(INSTANTIATE, PATCH), (PATCH, INSTANTIATE)])
def test_mocks_arrive_in_order(project, base, decorators):
    result = project.tests(TESTS.format(class_decorators="\n    ".join(decorators), base=base)).pytest()
    assert list(result.outcomes.values()) == ["passed"] * 10, result.output
