"""Which operations `jit` may record: those for which a program does all that NumPy or Python would do.

Each check raises `AlgsimpError` with the reason, and the original operation then runs.
"""

from __future__ import annotations

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.read.trace import kinds, terms, trees
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.operations import GETITEM, Args, Keywords, Operation
from algsimp.read.trace.terms import Term

_SPECIAL_EXPONENTS = (2, -1, 0.5)
"""For these, `**` is not `np.power`."""
_CANNOT_FAIL = ("add", "subtract", "multiply", "negative", "positive")
"""The operations that never raise between Python floats."""


def is_parameter(operation: Operation, position: int, value: object) -> bool:
    """Whether an operand is a number that the operation treats alike whatever its value."""
    kind = type(value)
    if not operation.is_elementwise or kind is bool:
        return False
    if kind is not float and kind is not int:
        return kind in kinds.NUMPY_SCALARS
    if position and operation.name == "power" and value in _SPECIAL_EXPONENTS:
        return False
    return kind is float or bool(operation.arity)


def cannot_fail(operation: Operation, args: Args) -> bool:
    """Whether Python's arithmetic on these numbers is float arithmetic that raises for no value."""
    is_float = any(isinstance(x, float) for x in args) and all(isinstance(x, int | float) for x in args)
    is_scaling = operation.name == "divide" and type(args[1]) is not LazyArray and args[1] != 0
    return is_float and (operation.name in _CANNOT_FAIL or is_scaling)


def check_call(operation: Operation, args: Args) -> None:
    """Refuses a call that has no lowering, or that is Python's arithmetic and may raise."""
    if operation.is_opaque or operation.lowering is None:
        raise AlgsimpError("it has no fused form")
    if operation.function is int:
        raise AlgsimpError("it raises for NaN, and never overflows")
    if operation.is_python and not any(isinstance(x, np.ndarray) for x in args):
        is_numpys = operation.arity and any(isinstance(x, np.generic) for x in args)
        is_sequence = any(type(x) in (list, tuple) for x in (args[:1] if operation is GETITEM else args))
        if (
            is_sequence
            or _is_pythons_complex(args)
            or not (is_numpys or operation.name == "float" or cannot_fail(operation, args))
        ):
            raise AlgsimpError("Python computes with its own numbers")


def _is_pythons_complex(args: Args) -> bool:
    """Whether a Python complex number has a float64 on its right, which it takes for a Python float."""
    return len(args) == 2 and args[0].__class__ is complex and isinstance(args[1], float)


def lower(operation: Operation, args: Args, keywords: Keywords) -> object:
    """`terms.lower`, but it refuses a call at which NumPy could raise, or would warn of too few elements."""
    result = terms.lower(operation, args, keywords, knows_forms=True)
    if _has_doubtful_integers(operation, args, keywords) and not terms.is_valid(operation, args, keywords):
        raise AlgsimpError("NumPy refuses these arguments")
    if operation.name in ("std", "var") and not _has_degrees_of_freedom(args, keywords.get("ddof"), result):
        raise AlgsimpError("it may have no degrees of freedom")
    has_count = any(type(x) is Term and x.is_count for x in trees.arguments(args, keywords))
    if has_count and not (type(result) is Term and result.node.dtype.kind in "bfc"):
        raise AlgsimpError("a count may not fit its dtype")
    if operation.name == "power" and type(result) is Term and result.node.dtype.kind in "biu":
        exponent = args[-1].integer if type(args[-1]) is Term else args[-1]
        if not isinstance(exponent, int):
            raise AlgsimpError("a negative integer exponent raises an error")
    return result


def _has_doubtful_integers(operation: Operation, args: Args, keywords: Keywords) -> bool:
    """Whether a bool or a list may stand for axes or extents. Only some of NumPy's functions take those."""
    if operation.is_elementwise:
        return False
    given = [*args, *[keywords[name] for name in ("axis", "axes", "shape") if name in keywords]]
    has_list = any(type(x) is list and Term not in map(type, x) for x in given[1:])
    return has_list or bool in map(type, trees.leaves(given))


def _has_degrees_of_freedom(args: Args, ddof: object, result: object) -> bool:
    """False for a variance over no more than `ddof` elements."""
    if not (args and type(args[0]) is Term and type(result) is Term and isinstance(ddof, int | float)):
        return True
    return shapes.nominal_size(args[0].node.shape) > ddof * shapes.nominal_size(result.node.shape) or not ddof


def check_result(operation: Operation, args: Args, result: object) -> None:
    """Refuses a result whose memory layout is unknown, or at which NumPy gives a warning of its own."""
    if type(result) is not Term:
        if any(type(x) is Term and x.node.operator.view for x in trees.leaves(result)):
            raise AlgsimpError("its results may be views")
        return
    if result.strides is None:
        raise AlgsimpError("only NumPy knows the result's memory order")
    if operation.arity or operation.is_view or not args:
        return
    if type(first := args[0]) is LazyArray:
        shape, dtype = first.term.node.shape, first.term.node.dtype
    elif kinds.is_array(first):
        shape, dtype = first.shape, first.dtype
    else:
        return
    if operation.is_conversion and dtype.kind == "c" and result.node.dtype.kind != "c":
        raise AlgsimpError("it drops an imaginary part")
    if 0 in shape and len(result.node.shape) < len(shape):
        raise AlgsimpError("it reduces an empty array")
