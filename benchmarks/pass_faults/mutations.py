"""Small mechanical changes to the functions of a Python file, and how to apply one in memory."""

import ast
import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType

_OPERATORS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.FloorDiv: ast.Mult,
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.And: ast.Or,
    ast.Or: ast.And,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}
_OPPOSITES = {"min": "max", "max": "min", "any": "all", "all": "any"}
_COMMENTARY = ("warn", "_log_api_usage_once")


@dataclass(frozen=True)
class Mutation:
    """The ``variant``-th change to the ``index``-th site of a file. Tests that run ``lines`` may see it."""

    path: Path
    index: int
    variant: int
    lines: range
    position: str
    """The line and column of the changed node, which tell equal changes in one statement apart."""
    function: str
    change: str

    def __str__(self) -> str:
        return f"{module_name(self.path)}:{self.position} in {self.function}: {self.change}"

    def places(self) -> list[tuple[Path, int]]:
        return [(self.path, line) for line in self.lines]

    def apply(self, functions: Iterable[FunctionType]) -> None:
        """Gives the file's live ``functions`` their mutated code. The file itself is never written."""
        tree = ast.parse(self.path.read_bytes())
        node, _, owner = list(_sites(tree))[self.index]
        changed = list(_variants(node))[self.variant]
        is_default = node in owner.args.defaults
        position = owner.args.defaults.index(node) if is_default else None  # type: ignore[arg-type]
        tree.body = [each for each in tree.body if _holds(each, node) or isinstance(each, ast.ImportFrom)]
        tree = ast.fix_missing_locations(_Replace(node, changed).visit(tree))
        codes = {_key(code): code for code in _codes(compile(tree, str(self.path), "exec"))}
        for function in functions:
            function.__code__ = codes.get(_key(function.__code__), function.__code__)
            if position is not None and function.__code__.co_firstlineno == _first_line(owner):
                defaults = list(function.__defaults__ or ())
                defaults[position] = ast.literal_eval(changed)
                function.__defaults__ = tuple(defaults)


def module_name(path: Path) -> str:
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def mutations(path: Path) -> Iterator[Mutation]:
    """Every mutation of the file's function bodies and constant defaults, whether or not a test runs them."""
    for index, (node, statement, owner) in enumerate(_sites(ast.parse(path.read_bytes()))):
        last = node.lineno if isinstance(node, ast.If) else node.end_lineno or 0
        lines = range(statement.lineno, max(statement.lineno, last) + 1)
        for variant, changed in enumerate(_variants(node)):
            change = f"{_headline(node)} -> {_headline(changed)}"
            yield Mutation(
                path, index, variant, lines, f"{node.lineno}:{node.col_offset}", owner.name, change
            )


def _sites(scope: ast.AST) -> Iterator[tuple[ast.expr | ast.stmt, ast.stmt, ast.FunctionDef]]:
    """Each node that may change, with the statement that runs it and the outermost function around it."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.FunctionDef):
            constants = [default for default in child.args.defaults if isinstance(default, ast.Constant)]
            first = child.body[1 if ast.get_docstring(child) and len(child.body) > 1 else 0]
            yield from ((default, first, child) for default in constants)
            for statement in child.body:
                yield from ((node, within, child) for node, within in _nodes(statement, statement))
        else:
            yield from _sites(child)


def _nodes(node: ast.AST, statement: ast.stmt) -> Iterator[tuple[ast.expr | ast.stmt, ast.stmt]]:
    """Leaves out annotations and the wording of errors and warnings, which compute nothing."""
    if isinstance(node, ast.Raise | ast.arguments) or _is_commentary(node):
        return
    statement = node if isinstance(node, ast.stmt) else statement
    if isinstance(node, ast.expr | ast.stmt):
        yield node, statement
    for child in ast.iter_child_nodes(node):
        if child is not getattr(node, "annotation", None) and child is not getattr(node, "returns", None):
            yield from _nodes(child, statement)


def _is_commentary(node: ast.AST) -> bool:
    call = node.value if isinstance(node, ast.Expr) else None
    return isinstance(call, ast.Call) and getattr(call.func, "attr", None) in _COMMENTARY


def _variants(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.BinOp(op=op) | ast.BoolOp(op=op) | ast.AugAssign(op=op) if type(op) in _OPERATORS:
            yield _with(node, op=_OPERATORS[type(op)]())
        case ast.Compare(ops=[op, *rest]):
            yield _with(node, ops=[_OPERATORS[type(op)](), *rest])
        case ast.UnaryOp(op=ast.Not() | ast.USub(), operand=operand):
            yield operand
        case ast.Constant(value=bool(value)):
            yield _with(node, value=not value)
        case ast.Constant(value=int(value) | float(value)):
            yield _with(node, value=value + 1)
        case ast.Name(id=name, ctx=ast.Load()) if name in _OPPOSITES:
            yield _with(node, id=_OPPOSITES[name])
        case ast.Attribute(attr=name) if name in _OPPOSITES:
            yield _with(node, attr=_OPPOSITES[name])
        case ast.If(test=ast.Name() | ast.Attribute() | ast.Call() as test):
            yield _with(node, test=ast.UnaryOp(ast.Not(), test))
        case ast.Expr(value=ast.Call()) | ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            # Dead code still binds the same closure variables, which a live function must keep.
            yield ast.If(ast.Constant(False), [node], [])


def _holds(statement: ast.stmt, node: ast.expr | ast.stmt) -> bool:
    return statement.lineno <= node.lineno <= (statement.end_lineno or 0)


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self.old, self.new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return ast.copy_location(self.new, node) if node is self.old else self.generic_visit(node)


def _headline(node: ast.AST) -> str:
    shown = _with(node, body=[], orelse=[]) if isinstance(node, ast.If) else node
    return ast.unparse(shown).partition("\n")[0].replace("if False:", "nothing")


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _key(code: CodeType) -> tuple[str, int]:
    return code.co_qualname, code.co_firstlineno


def _first_line(function: ast.FunctionDef) -> int:
    return min(node.lineno for node in [function, *function.decorator_list])
