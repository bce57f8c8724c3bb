"""Cleans what a journal held. Version 1 stored text as it came, and any journal may be a stranger's."""

from itertools import chain

from msgspec.structs import astuple, replace

from qtest.triage.model.results import Error, KnownDefect, Results, Try
from qtest.triage.text import any_secret, clean, clean_id


def cleaned(results: Results) -> Results:
    plan = results.shard.plan if results.shard else ()
    ids = results.expected.union(results.passed, results.tries, results.scope, results.deselected, *plan)
    if any_secret(ids.union(results.setup, chain.from_iterable(results.polluters.values()))):
        results = _with_clean_ids(results)
    labels = {pair: (clean(pair[0]), clean(pair[1])) for pair in _distinct_labels(results)}
    if any(before != after for before, after in labels.items()):
        results.labels = {
            test: dict(map(labels.__getitem__, own.items())) for test, own in results.labels.items()
        }
    return replace(
        results,
        tries={test: list(map(_try, tries)) for test, tries in results.tries.items()},
        gaps=list(map(clean, results.gaps)),
        errors=list(map(_error, results.errors)),
        leaks=_texts(results.leaks),
        doubts=_texts(results.doubts),
        held_back=_texts(results.held_back),
        environment=_texts(results.environment),
        seeds=_texts(results.seeds),
        rerun_command=tuple(map(clean, results.rerun_command)),
        defects={name: KnownDefect(*map(clean, astuple(each))) for name, each in results.defects.items()},
    )


def _distinct_labels(results: Results) -> set[tuple[str, str]]:
    return {pair for own in results.labels.values() for pair in own.items()}


def _texts(texts: dict[str, str]) -> dict[str, str]:
    return {clean_id(key): clean(text) for key, text in texts.items()}


def _error(error: Error) -> Error:
    return Error(clean(error.message), clean(error.detail), clean_id(error.where))


def _try(attempt: Try) -> Try:
    errors = tuple(map(_error, attempt.errors))
    return replace(attempt, errors=errors, reason=clean(attempt.reason), output=clean(attempt.output))


def _with_clean_ids(results: Results) -> Results:
    shard = results.shard
    return replace(
        results,
        passed={clean_id(test): seconds for test, seconds in results.passed.items()},
        tries={clean_id(test): tries for test, tries in results.tries.items()},
        labels={clean_id(test): labels for test, labels in results.labels.items()},
        setup={clean_id(file): seconds for file, seconds in results.setup.items()},
        polluters={
            clean_id(test): tuple(map(clean_id, earlier)) for test, earlier in results.polluters.items()
        },
        expected=set(map(clean_id, results.expected)),
        unreplayed=set(map(clean_id, results.unreplayed)),
        scope=set(map(clean_id, results.scope)),
        deselected=set(map(clean_id, results.deselected)),
        nightly=set(map(clean_id, results.nightly)),
        shard=shard and replace(shard, plan=tuple(tuple(map(clean_id, tests)) for tests in shard.plan)),
    )
