"""The record of one operator, from which every check of it is generated."""

import ast
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from qtest.defects import Defect, Limit
from qtest.defects.backends import check_backends, current_backends
from qtest.operators.draw import QPARAMS, SHAPES, Setting
from qtest.operators.layouts import LAYOUTS, OPTIONAL_LAYOUTS
from qtest.operators.tensors import Tensor

Arguments = Mapping[str, Any]


@dataclass(frozen=True)
class Earlier:
    """A call made first, with the same prepared objects and with these arguments replaced."""

    call: str
    arguments: Arguments
    is_sibling: bool = False


@dataclass(frozen=True)
class Case:
    """One sample of one operator. ``case["x"]`` is its argument ``x``.

    ``options`` is the variant that it was drawn with, and ``invalid`` the name of what was spoiled.
    """

    operator: str
    name: str
    arguments: Arguments
    setting: Setting
    options: Arguments = field(default_factory=dict)
    earlier: Earlier | None = None
    invalid: str = ""
    threads: int = 1

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.arguments.get(name, default)

    def tensors(self) -> list[Tensor]:
        """Every tensor argument, those in lists included."""
        return [tensor for value in self.arguments.values() for tensor in tensors_in(value)]


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, Tensor) else []


@dataclass(frozen=True, kw_only=True)
class Operator:
    """An operator, how to call it and what it should return.

    ``call`` is Python source that ends in the result's expression and sees ``torch`` and the arguments.
    It is source so that a failure's script runs the very code that failed. ``prepare`` is source that runs
    first and makes objects to be reused, such as a packed weight; ``siblings`` are other calls on them.

    ``sample(draw, **options)`` returns the arguments by name, and each of ``variants`` is one set of
    options. ``reference(**arguments)`` returns what `qtest.operators.expected` describes. Each entry of
    ``invalid`` replaces some arguments of a good sample, outright or as a function of them.

    The call may change only the arguments in ``writes``. ``without`` names the shapes, qparams and layouts
    that mean nothing to this operator; "out:strided" names a layout of one argument. ``also`` adds
    the layout "expanded".

    ``needs`` names a module that the call imports, to be imported once instead of in every child. The
    defects of its package then apply, as those of the kernels always do.
    """

    name: str
    call: str
    sample: Callable[..., Arguments]
    reference: Callable[..., Any]
    variants: Sequence[Arguments] = ()
    dtypes: Sequence[str] = ("quint8",)
    invalid: Mapping[str, Arguments | Callable[[Arguments], Arguments]] = field(default_factory=dict)
    prepare: str = ""
    siblings: Sequence[str] = ()
    writes: Sequence[str] = ()
    without: Sequence[str] = ()
    also: Sequence[str] = ()
    backends: Sequence[str] | None = None
    limits: Sequence[Limit] = ()
    defects: Sequence[Defect] = ()
    needs: str = ""

    def __post_init__(self) -> None:
        """Refuses a bad record when its table is imported, before it can pass for a torch failure."""
        for source in (self.call, *self.siblings):
            statements = ast.parse(source, self.name).body
            if not statements or not isinstance(statements[-1], ast.Expr):
                raise ValueError(f"{self.name}: a call must end in an expression, got {source!r}")
        if not self.dtypes:
            raise ValueError(f"{self.name}: `dtypes` is empty, so nothing would run")
        for entry in self.without:
            if entry.rpartition(":")[2] not in (*SHAPES, *QPARAMS, *LAYOUTS):
                raise ValueError(
                    f"{self.name}: `without` names {entry!r}, which is no shape, qparams or layout"
                )
        if unknown := set(self.also) - set(OPTIONAL_LAYOUTS):
            raise ValueError(f"{self.name}: `also` names {sorted(unknown)}, not one of {OPTIONAL_LAYOUTS}")
        check_backends(self.name, self.backends or ())
        signature = inspect.signature(self.sample)
        for options in self.variants:
            try:
                signature.bind(None, **options)
            except TypeError as error:
                raise ValueError(
                    f"{self.name}: the variant {options} does not fit `sample`: {error}"
                ) from None

    @property
    def label(self) -> str:
        """The name as part of a test's. Torch has both ``add.out`` and ``add_out``, which must differ."""
        return self.name.replace(".", "__" if "::" in self.name else "_").replace("::", "_")

    def is_on(self, engine: str) -> bool:
        return self.backends is None or engine in self.backends

    def is_on_current_backend(self) -> bool:
        return any(map(self.is_on, current_backends()))
