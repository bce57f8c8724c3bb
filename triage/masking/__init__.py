"""Hides tokens and credentials. ``triage.text`` calls it, for all text that is stored or shown.

GitHub masks the secrets that it knows in logs, but not in artifacts, and not those that a job derived.
"""

from qtest.triage.masking.environment import learn_secrets, mask_environment
from qtest.triage.masking.patterns import MASK, mask_patterns, tagged

__all__ = ["MASK", "learn_secrets", "mask", "tagged"]


def mask(text: str) -> str:
    """Replace each secret by ``***``. Known values go first, since a pattern may take only their start."""
    return mask_patterns(mask_environment(text))
