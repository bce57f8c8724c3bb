"""Finds the id by which trunk knows a failing test that the change has renamed or moved."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from qtest.triage.history.baseline import Baseline
from qtest.triage.incidents.evidence import Trunk
from qtest.triage.incidents.signature import Signature, all_known
from qtest.triage.model.ids import file_of, split


def former_selves(
    unknown: Mapping[str, list[Signature]], gone: Collection[str], baseline: Baseline
) -> dict[str, Trunk]:
    """For tests that trunk does not know, given with their errors: the record of one that is ``gone``.

    That one shares the file or the name, and has failed in the same shapes. It can stand for one test only.
    """
    former = baseline.evidence(sorted(baseline.troubled(gone)), counted=())
    candidates: dict[str, list[str]] = defaultdict(list)
    for test in former:
        candidates[file_of(test)].append(test)
        candidates[split(test)[1]].append(test)
    found = {}
    for test, errors in unknown.items():
        for candidate in (*candidates[split(test)[1]], *candidates[file_of(test)]):
            if (trunk := former.get(candidate)) and all_known(errors, _shapes(trunk)):
                found[test] = replace(former.pop(candidate), former_id=candidate)
                break
    return found


def _shapes(trunk: Trunk) -> list[Signature]:
    return [each for seen in (*trunk.flakes, trunk.base) if seen for each in seen.signatures]
