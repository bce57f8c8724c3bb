"""The ways in which asking GitHub fails."""

from qtest.triage.errors import InputError


class ApiError(InputError):
    """One request failed for good. Callers that can do without its answer catch this."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_gone(self) -> bool:
        return self.status in (404, 410)


class NoAnswer(ApiError):
    """The connection or the server failed, so a write may or may not have happened."""


class TooLarge(ApiError):
    """A file is beyond a limit, and stays so however often it is asked for."""


class Damaged(ApiError):
    """An artifact arrived, and cannot be used."""


class RateLimited(InputError):
    """No ``ApiError``, because carrying on would publish a verdict on half the evidence."""
