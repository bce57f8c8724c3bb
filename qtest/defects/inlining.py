"""Writes a function as source that stands alone, with what it uses of qtest and of its own package."""

import ast
import copy
import inspect
import symtable
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import resolve_name


@dataclass(frozen=True)
class Imported:
    """What an import statement binds: a module, or a ``member`` of one."""

    module: str
    member: str | None = None


Binding = Imported | ast.stmt


def standalone(function: Callable[..., object]) -> tuple[list[str], list[str]]:
    """The imports and the definitions. The last is the function, under its name and undecorated."""
    inliner = _Inliner(function.__module__, function.__name__)
    inliner.define(function.__module__, function.__name__)
    return sorted(inliner.imports, key=lambda line: (line.startswith("from"), line)), inliner.definitions


class _Inliner:
    """Gives each thing a name in the script, which is its own unless another thing has that."""

    def __init__(self, module: str, function: str) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._root = Imported(module, function)
        self._packages = {"qtest", module.partition(".")[0]}
        self._names: dict[Imported, str] = {}

    def define(self, module: str, name: str, wanted: str = "") -> str:
        """Writes out a top-level name of a module, after what it uses, and returns its name in the script."""
        binding, key = _bindings(module)[name], Imported(module, name)
        if isinstance(binding, Imported):
            return self._import(binding, wanted or name)
        if key in self._names:
            return self._names[key]
        statement = _without_annotations(binding)
        if key == self._root and isinstance(statement, ast.FunctionDef):
            statement.decorator_list = []
        own = {
            each: self._claim(Imported(module, each), wanted if each == name and wanted else each)
            for each in _bound_by(statement)
        }
        self.definitions.append(ast.unparse(self._resolved(module, statement, own)))
        return own[name]

    def _resolved(self, module: str, statement: ast.stmt, own: dict[str, str]) -> ast.AST:
        """The statement with the script's names for all that it takes from outside."""
        local = self._remove_local_imports(module, statement)
        visible = {**_bindings(module), **local}
        used = set(_globals_in(symtable.symtable(ast.unparse(statement), module, "exec"))) & visible.keys()

        def rename(node: ast.AST) -> ast.AST:
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in used:
                if holder := self._inlined_module(visible[node.value.id]):
                    return ast.Name(self.define(holder, node.attr, f"{node.value.id}_{node.attr}"))
            elif isinstance(node, ast.Name) and node.id in local and node.id in used:
                return ast.Name(self._import(local[node.id], node.id))
            elif isinstance(node, ast.Name) and node.id in used:
                return ast.Name(own.get(node.id) or self.define(module, node.id))
            return node

        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            statement.name = own[statement.name]
        return _Rewriter(rename).visit(statement)

    def _remove_local_imports(self, module: str, statement: ast.stmt) -> dict[str, Imported]:
        removed: dict[str, Imported] = {}

        def remove(node: ast.AST) -> ast.AST:
            imported = dict(_imports_of(node, module))
            if not any(self._is_inlined(each.module) for each in imported.values()):
                return node
            removed.update(imported)
            return ast.Pass()

        _Rewriter(remove).visit(statement)
        return removed

    def _import(self, imported: Imported, wanted: str) -> str:
        if self._is_inlined(imported.module):
            if imported.member not in _bindings(imported.module):
                raise ValueError(f"{wanted} is used as a whole module, which a script cannot hold")
            return self.define(imported.module, imported.member, wanted)
        if imported.member is None and imported.module.partition(".")[0] == wanted:
            self._claim(Imported(wanted), wanted)
            self.imports.add(f"import {imported.module}")
            return wanted
        name = self._claim(imported, wanted)
        line = (
            f"from {imported.module} import {imported.member}"
            if imported.member
            else f"import {imported.module}"
        )
        self.imports.add(line if name == imported.member else f"{line} as {name}")
        return name

    def _inlined_module(self, binding: Binding) -> str | None:
        if not isinstance(binding, Imported) or not self._is_inlined(binding.module):
            return None
        if binding.member is None:
            return binding.module
        holder, submodule = import_module(binding.module), f"{binding.module}.{binding.member}"
        if not hasattr(holder, binding.member):
            return submodule
        value = getattr(holder, binding.member)
        return value.__name__ if inspect.ismodule(value) and self._is_inlined(value.__name__) else None

    def _is_inlined(self, module: str) -> bool:
        return module.partition(".")[0] in self._packages

    def _claim(self, thing: Imported, name: str) -> str:
        while thing not in self._names and name in self._names.values():
            name += "_"
        return self._names.setdefault(thing, name)


class _Rewriter(ast.NodeTransformer):
    """Replaces nodes from the top down, and does not look into a replacement."""

    def __init__(self, replace: Callable[[ast.AST], ast.AST]) -> None:
        self._replace = replace

    def visit(self, node: ast.AST) -> ast.AST:
        replacement = self._replace(node)
        return self.generic_visit(node) if replacement is node else replacement


@cache
def _bindings(module: str) -> dict[str, Binding]:
    found: dict[str, Binding] = {}
    for statement in ast.parse(inspect.getsource(import_module(module))).body:
        found |= dict(_imports_of(statement, module)) | dict.fromkeys(_bound_by(statement), statement)
    return found


def _imports_of(node: ast.AST, module: str) -> Iterator[tuple[str, Imported]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield alias.asname or alias.name.partition(".")[0], Imported(alias.name)
    elif isinstance(node, ast.ImportFrom):
        source = resolve_name("." * node.level + (node.module or ""), import_module(module).__package__)
        for alias in node.names:
            yield alias.asname or alias.name, Imported(source, alias.name)


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return []


def _globals_in(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _globals_in(child)


def _without_annotations(statement: ast.stmt) -> ast.stmt:
    """A copy. A class keeps all of them, because its fields and TorchScript go by them."""

    def strip(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.ClassDef):
            return copy.copy(node)
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.AnnAssign) and node.value:
            return ast.copy_location(ast.Assign([node.target], node.value), node)
        return node

    return _Rewriter(strip).visit(copy.deepcopy(statement))  # type: ignore[return-value]
