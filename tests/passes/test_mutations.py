import sys
import types

import pytest

from benchmarks.pass_faults import draw
from benchmarks.pass_faults.mutations import mutations
from benchmarks.pass_faults.score import score
from benchmarks.pass_faults.tables import table_mutations
from benchmarks.pass_faults.trial import Subject

SOURCE = '''
import warnings

LIMIT = 3

class Base:
    def scaled(self, x: "int" = 2):
        """Text is not code."""
        return x * LIMIT

class Child(Base):
    def scaled(self, x):
        if x:
            warnings.warn("old", stacklevel=2)
            self.seen = x
        if x is None:
            raise ValueError(x + 1)
        return max(super().scaled(x), x)
'''


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "module.py"
    path.write_text(SOURCE)
    return path


def mutated(path, change):
    module = types.ModuleType("module")
    exec(compile(SOURCE, str(path), "exec"), vars(module))
    (mutation,) = [mutation for mutation in mutations(path) if mutation.change == change]
    mutation.apply([module.Base.scaled, module.Child.scaled])
    return module


def test_only_code_that_computes_is_mutated(source):
    assert [(mutation.lines[0], mutation.change) for mutation in mutations(source)] == [
        (9, "2 -> 3"),
        (9, "x * LIMIT -> x / LIMIT"),
        (13, "if x: -> if not x:"),
        (15, "self.seen = x -> nothing"),
        (16, "x is None -> x is not None"),
        (18, "max -> min"),
    ]


@pytest.mark.filterwarnings("ignore:old")
def test_a_mutation_changes_live_functions_and_not_the_file(source):
    assert mutated(source, "2 -> 3").Base().scaled() == 9
    assert mutated(source, "x * LIMIT -> x / LIMIT").Base().scaled(6) == 2
    assert mutated(source, "max -> min").Child().scaled(5) == 5
    child = mutated(source, "self.seen = x -> nothing").Child()
    assert child.scaled(5) == 15 and not hasattr(child, "seen")
    assert source.read_text() == SOURCE


def test_tables_lose_and_confuse_their_entries(tmp_path, monkeypatch):
    path = tmp_path / "tables.py"
    path.write_text(
        '__all__ = ["A"]\nA: dict = {int: 1, str: 2}\nB = (int, str)\ndef read():\n    return A, B\n'
    )
    results = []
    for mutation in table_mutations(path, [path]):
        module = types.ModuleType("tables")
        exec(path.read_text(), vars(module))
        monkeypatch.setitem(sys.modules, "tables", module)
        mutation.apply([])
        assert (path, 5) in mutation.places()
        results.append(module.read()[mutation.table == "B"])
    assert results == [{str: 2}, {int: 2, str: 2}, {int: 1}, {int: 1, str: 1}, (str,), (int,)]


def test_only_a_listed_survivor_with_a_reason_is_harmless(source, tmp_path):
    caught, harmless, unexplained, unlisted, *_ = mutations(source)
    listing = tmp_path / "harmless.toml"
    listing.write_text(f"'{caught}' = 'stale'\n'{harmless}' = 'never read'\n'{unexplained}' = ''\n")
    result = score({caught: True, harmless: False, unexplained: False, unlisted: False}, listing)
    assert (result.caught, result.missed, result.harmless) == ([caught], [unexplained, unlisted], [harmless])
    assert str(result) == "1 of 3 (33.3%), and 1 more are harmless"


def test_a_draw_depends_on_its_seed_alone_and_repeats_no_fault(source):
    subject = Subject([source.parent], ())
    assert draw(subject, 1, 5) == draw(subject, 1, 5) != draw(subject, 2, 5)
    assert sorted(map(str, draw(subject, 1, 1000))) == sorted(map(str, mutations(source)))
