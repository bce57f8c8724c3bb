"""Journals a test's labels the moment that it sets them, so that they survive its crash."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import pytest

from qtest.plugin.naming import name_of
from qtest.plugin.tries import MAX_MESSAGE, stored
from qtest.protocol.journal import Emit
from qtest.triage.formats import events
from qtest.triage.model.results import KnownDefect

LABELS = ("backend", "op", "known_defect")
DEFECT_RECORDS = "defect_records"

Property = tuple[str, object]


class _Watched(list[Property]):
    """An item's ``user_properties``, as ``record_property`` and ``qtest.label`` change them."""

    changed: Callable[[Sequence[Property]], None]

    def append(self, pair: Property) -> None:
        super().append(pair)
        self.changed([pair])

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self.changed(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain list."""
        return list, (list(self),)


def _labels_in(properties: Sequence[Property]) -> dict[str, str]:
    return {key: stored(str(value), MAX_MESSAGE) for key, value in properties if key in LABELS}


class Labels:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._test = ""
        self._labels: dict[str, str] = {}
        self._records: set[str] = set()

    def watch(self, item: pytest.Item) -> dict[str, str]:
        """Returns the labels that the item starts with."""
        self._test, self._labels = name_of(item), _labels_in(item.user_properties)
        item.user_properties = watched = _Watched(item.user_properties)
        watched.changed = self.update
        return self._labels

    def update(self, properties: Sequence[Property]) -> None:
        if (labels := self._labels | _labels_in(properties)) != self._labels:
            self._labels = labels
            self._emit(events.Labelled(self._test, labels))
        for key, value in properties:
            if key == DEFECT_RECORDS and str(value) not in self._records:
                self._met(str(value))

    def _met(self, records: str) -> None:
        self._records.add(records)
        with suppress(msgspec.DecodeError):
            for defect in msgspec.json.decode(records, type=list[KnownDefect]):
                self._emit(events.Met(KnownDefect(*map(stored, msgspec.structs.astuple(defect)))))
