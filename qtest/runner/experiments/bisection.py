"""Narrows the steps after which a test fails down to those that matter. It runs nothing itself."""

from collections.abc import Callable, Iterable

Steps = tuple[str, ...]


class Erratic(Exception):
    """The test both passed and failed after the very same steps: it is flaky, whatever the order."""


class Bisection:
    """``fails_after`` runs some of the steps, in order, and then the test. It may give up by raising."""

    def __init__(self, steps: Steps, fails_after: Callable[[Steps], bool], *, passed_alone: bool) -> None:
        self._steps = steps
        self._position = {step: position for position, step in enumerate(steps)}
        self._fails_after = fails_after
        self._seen: dict[Steps, bool] = {steps: True}
        self._passed_alone = passed_alone

    @property
    def smallest(self) -> Steps:
        """The fewest steps known to make it fail."""
        return min((steps for steps, failed in self._seen.items() if failed), key=len)

    def search(self, suspects: Iterable[str] = ()) -> Steps:
        """The polluters, or none if the test fails without any. ``suspects`` are tried first."""
        if self._passed_alone:
            self._note((), False)
        likely = self._ordered(step for step in suspects if step in self._position)
        candidates = likely if likely and self._fails(likely) else self._steps
        if not self._fails(self._halve(candidates)):
            self._fails(self._split(candidates, ()))
        # A flaky test leads a bisection to some innocent step, but will not keep to the story.
        culprits = self.smallest
        for steps in (culprits, culprits, (), ()):
            self._note(steps, self._fails_after(steps))
        return self.smallest

    def _halve(self, steps: Steps) -> Steps:
        """One run per halving, on the assumption that a single step is to blame."""
        while len(steps) > 1:
            first, second = _halves(steps)
            steps = first if self._fails(first) else second
        return steps

    def _split(self, steps: Steps, kept: Steps) -> Steps:
        """Delta debugging, for polluters that act together. It fails after ``steps`` and ``kept``."""
        if len(steps) <= 1:
            return steps
        first, second = _halves(steps)
        for half in (first, second):
            if self._fails(self._ordered(half + kept)):
                return self._split(half, kept)
        first = self._split(first, second + kept)
        return first + self._split(second, first + kept)

    def _ordered(self, steps: Iterable[str]) -> Steps:
        return tuple(sorted(set(steps), key=self._position.__getitem__))

    def _fails(self, steps: Steps) -> bool:
        if steps not in self._seen:
            self._seen[steps] = self._fails_after(steps)
        return self._seen[steps]

    def _note(self, steps: Steps, failed: bool) -> None:
        if self._seen.setdefault(steps, failed) != failed:
            raise Erratic


def _halves(steps: Steps) -> tuple[Steps, Steps]:
    return steps[: len(steps) // 2], steps[len(steps) // 2 :]
