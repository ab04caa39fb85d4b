"""Which casts and typed constants can go unwritten, because NumPy's promotion puts them back."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from algsimp.ir import build
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, Node, variable, walk
from algsimp.ir.operators import Operator
from algsimp.ir.scalars import Form, form_of, is_infix

_LARGEST_BARE_INTEGER = 1e6
"""A whole float below this is written 2 and not 2.0."""
_PYTHON_NUMBERS: dict[str, build.Operand] = {"bool": True, "int": 1, "float": 1.0, "complex": 1j}


def reduced_operand(node: Node) -> Node:
    """A reduction's operand, without the cast by which NumPy widens integers."""
    (arg,) = node.args
    widens = arg.op == "astype" and not node.operator.selects
    return arg.args[0] if widens and build.reduce(node.op, arg.args[0], ()).args == node.args else arg


def has_choice(node: Node) -> bool:
    """Whether some operand might be written as a Python number, or without its cast."""
    operator = node.operator
    if not any(arg.op in ("astype", "size") or (arg.op == "constant" and not arg.shape) for arg in node.args):
        return False
    if (node.attr("scalar") or is_infix(node)) and any(arg.op == "astype" for arg in node.args):
        return False
    if any(map(_is_widened_single, node.args)) and any(map(_may_be_pythons_complex, node.args)):
        return False
    promotes = operator.kind == "elementwise" and operator.returns != "attribute" and node.op != "keep"
    return promotes or bool(operator.symbol)


def _is_widened_single(node: Node) -> bool:
    """Whether it casts to complex128 from a dtype that a Python complex number would not widen."""
    return node.op == "astype" and node.dtype.char == "D" and node.args[0].dtype.char in "efF"


def _may_be_pythons_complex(node: Node) -> bool:
    """Whether its text may give Python's own complex number, as `1j*s` does for a float64 scalar."""
    casts = (x for x in walk([node] * (not node.shape)) if x.op == "astype" and x.dtype.kind == "c")
    return any(x.args[0].dtype == FLOAT64 and form_of(x.args[0]) is Form.SCALAR for x in casts)


def size_of_input(node: Node) -> Node | None:
    """The `size` of an input that `node` is, or is a cast of."""
    size = node.args[0] if node.op == "astype" else node
    return size if size.op == "size" and size.args[0].op == "input" else None


def plainest_kinds(node: Node, preferred: Sequence[str | None]) -> tuple[str, ...]:
    """How to write each operand: the name of a Python type, or the code of a dtype.

    A constant is written as its `preferred` Python type, if it has one and that promotes rightly.
    """
    is_arithmetic = node.operator.symbol in ("+", "-", "*", "/") and node.dtype.kind == "f"
    spellings = [
        (first, *_spellings(arg)) if first else _spellings(arg)
        for arg, authors in zip(node.args, preferred, strict=True)
        for first in ["int" if is_arithmetic and size_of_input(arg) else authors]
    ]
    return _plainest(node.operator, *spellings)


def _spellings(node: Node) -> tuple[str, ...]:
    """The types that an operand could be written with, from the plainest to its own dtype."""
    typed = node.dtype.char
    if node.op == "astype":
        return node.args[0].dtype.char, typed
    if (value := node.number) is None:
        return (typed,)
    kinds = [type(value).__name__, typed]
    if isinstance(value, complex) and not value.imag and math.copysign(1, value.imag) > 0:
        kinds, value = ["float", *kinds], value.real
    is_whole = isinstance(value, float) and value.is_integer() and repr(value) != "-0.0"
    return ("int", *kinds) if is_whole and abs(value) < _LARGEST_BARE_INTEGER else tuple(kinds)


@functools.lru_cache(maxsize=4096)
def _plainest(operator: Operator, *spellings: tuple[str, ...]) -> tuple[str, ...]:
    """The plainest choice of operand types that NumPy promotes to the operands' real dtypes."""
    *choices, typed = itertools.product(*spellings)
    casts = [k for k, spelling in enumerate(spellings) if spelling[0] not in _PYTHON_NUMBERS]
    for kinds in sorted(choices, key=lambda kinds: sum(kinds[k] == typed[k] for k in casts)):
        if all(kind in _PYTHON_NUMBERS for kind in kinds):
            continue  # Python would compute it, not NumPy
        probes = [
            _PYTHON_NUMBERS.get(kind) or variable(f"_{k}", np.dtype(kind), (1,))
            for k, kind in enumerate(kinds)
        ]
        try:
            node = build.apply(operator, *probes)
        except AlgsimpError:
            continue
        if node.operator is operator and sorted(arg.dtype.char for arg in node.args) == sorted(typed):
            return kinds
    return typed
