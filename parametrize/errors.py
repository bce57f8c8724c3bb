"""The error for a template that would lose, hide or misname a test."""


class ParametrizeError(AssertionError, ValueError, RuntimeError):
    """A template cannot become tests. The message names the test and the cause.

    torch raises each of the three bases for some of these mistakes, so code that catches its errors
    catches ours.
    """
