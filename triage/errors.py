"""The error that reaches users as a message instead of a traceback."""


class InputError(Exception):
    """Wrong usage, or input that cannot be used. The message names the file and the cause."""


class HistoryUnavailable(InputError):
    """The history's database does not answer."""
