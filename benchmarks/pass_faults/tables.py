"""Faults in the tables at the top level of a Python file: an entry is lost, or gets its neighbour's value."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType

from benchmarks.pass_faults.mutations import module_name


@dataclass(frozen=True)
class TableMutation:
    """Drops the entry whose key or element has this ``source``, or gives it the value of ``value``."""

    path: Path
    table: str
    source: str
    value: str | None
    readers: tuple[Path, ...]
    """The files that may use the table."""

    def __str__(self) -> str:
        return f"{module_name(self.path)}.{self.table}: {self.source} -> {self.value or 'nothing'}"

    def places(self) -> list[tuple[Path, int]]:
        """The lines that name the table."""
        return [
            (path, number)
            for path in self.readers
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if self.table in line and re.search(rf"\b{self.table}\b", line)
        ]

    def apply(self, _: Iterable[FunctionType]) -> None:
        """Changes the live table, in every module that has imported it. The file is never written."""
        names = vars(sys.modules[module_name(self.path)])
        table, entry = names[self.table], eval(self.source, names)
        if self.value is not None:
            table[entry] = eval(self.value, names)
        elif isinstance(table, dict):
            del table[entry]
        elif isinstance(table, list | set):
            table.remove(entry)
        else:
            shorter = tuple(each for each in table if each != entry)
            for module in list(sys.modules.values()):
                if getattr(module, "__dict__", {}).get(self.table) is table:
                    setattr(module, self.table, shorter)


def table_mutations(path: Path, readers: Sequence[Path]) -> Iterator[TableMutation]:
    """Every mutation of the dictionaries, sets, lists and tuples that the file spells out and names."""
    for statement in ast.parse(path.read_bytes()).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                if name != "__all__":
                    for source, value in _changes(statement.value):
                        yield TableMutation(path, name, source, value, tuple(readers))


def _changes(table: ast.expr | None) -> Iterator[tuple[str, str | None]]:
    if isinstance(table, ast.Dict):
        entries = [
            (ast.unparse(k), ast.unparse(v)) for k, v in zip(table.keys, table.values, strict=True) if k
        ]
        for place, (key, value) in enumerate(entries):
            yield key, None
            if (neighbour := entries[place - 1][1]) != value:
                yield key, neighbour
    elif isinstance(table, ast.Set | ast.List | ast.Tuple):
        yield from (
            (ast.unparse(each), None) for each in table.elts if not isinstance(each, ast.Starred | ast.Call)
        )
