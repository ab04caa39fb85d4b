"""Calls of pure library functions that have no record of their own.

Their attributes are plain data, so they hash, print and pickle as they are:

- `function`: the dotted name, such as "scipy.special.jv". One of SymPy's is computed an element at a time,
  and raises where its value is not a real number;
- `arguments`: the text between the call's brackets, with `_0`, `_1` and so on for the operands and Python
  literals for the rest, such as "[_0, _1], axis=-1";
- `item`: which result to take of a function that returns several, or None;
- `dtype`, and unless it is elementwise also `result_shape`.
"""

from __future__ import annotations

import ast
import functools
import pkgutil
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike, NDArray

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.ops.record import Traits, record

_ATTRIBUTES = ("arguments", "dtype", "function", "item")
# Nothing is known of the function, so it may jump. The cost is that of a slow special function.
_UNKNOWN: Traits = {"variadic": True, "returns": "attribute", "step": True, "rounds": True, "cost": 100}
_ON_ARRAYS: Traits = {
    **_UNKNOWN,
    "kind": "opaque",
    "attributes": (*_ATTRIBUTES, "result_shape"),
    "shape": lambda *operands, result_shape, **_: result_shape,
}


@functools.cache
def resolve(function: str) -> Callable[..., Any]:
    """The function with this dotted name, as a function of arrays."""
    found: Callable[..., Any] = pkgutil.resolve_name(function)
    return _on_arrays(found) if function.startswith("sympy.") else found


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    return np.vectorize(lambda *x: _real(function(*x)), "d")


def _real(value: SupportsFloat) -> float:
    try:
        return float(value)
    except TypeError:
        raise AlgsimpTypeError(f"SymPy gives {value}, which is not a real number") from None


def callable_source(function: str) -> str:
    """Source for what `resolve` gives, which needs the function's module, and NumPy as `np`."""
    if not function.startswith("sympy."):
        return function
    return f'np.vectorize(lambda *x: float({function}(*x)), "d")'


@functools.lru_cache(maxsize=1024)
def _parsed(arguments: str) -> ast.Call:
    call = ast.parse(f"f({arguments})", mode="eval").body
    assert isinstance(call, ast.Call)
    return call


def _value(syntax: ast.expr, operands: Sequence[Any]) -> Any:
    """The value of one argument, in which `_0`, `_1` and so on stand for the operands."""
    if isinstance(syntax, ast.Name):
        return operands[int(syntax.id[1:])]
    if isinstance(syntax, ast.List | ast.Tuple):
        items = [_value(item, operands) for item in syntax.elts]
        return items if isinstance(syntax, ast.List) else tuple(items)
    return syntax.value if isinstance(syntax, ast.Constant) else ast.literal_eval(syntax)


def bind_arguments(arguments: str, operands: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
    """The positional and keyword arguments of the call, with `operands` in their places."""
    call = _parsed(arguments)
    keywords = {str(keyword.arg): _value(keyword.value, operands) for keyword in call.keywords}
    return [_value(argument, operands) for argument in call.args], keywords


def spell_arguments(arguments: str, operands: Sequence[str]) -> str:
    """The text between the call's brackets, with the operands' texts in their places."""
    source = f"f({arguments})".encode()  # `ast` counts columns in bytes
    names = [x for argument in ast.iter_child_nodes(_parsed(arguments)) for x in ast.walk(argument)]
    holes = [x for x in names if isinstance(x, ast.Name) and x.col_offset]
    for hole in sorted(holes, key=lambda x: -x.col_offset):
        source = source[: hole.col_offset] + _value(hole, operands).encode() + source[hole.end_col_offset :]
    return source.decode()[2:-1]


def run(function: str, arguments: str, operands: Sequence[ArrayLike]) -> Any:
    """What the function returns. It gets read-only views, so no argument can make it write to an operand."""
    views = [np.asarray(operand).view() for operand in operands]
    for view in views:
        view.flags.writeable = False
    args, keywords = bind_arguments(arguments, views)
    return resolve(function)(*args, **keywords)


_unclaimed: dict[Hashable, dict[int, ArrayLike]] = {}
"""By call, the results that no node has taken yet."""


def _one_of_several(function: str, arguments: str, operands: Sequence[ArrayLike], item: int) -> NDArray[Any]:
    """Each result of `svd` is a node, and they share one run.

    The key is the operands' contents, so nothing goes stale. The rest are kept while the first result lives.
    """
    import hashlib  # loads OpenSSL, which a cold start can do without

    arrays = list(map(np.asarray, operands))
    key = (function, arguments, *[(x.dtype, x.shape, hashlib.sha256(x.tobytes()).digest()) for x in arrays])
    if (result := _unclaimed.get(key, {}).pop(item, None)) is not None:
        return np.asarray(result)
    results = dict(enumerate(run(function, arguments, operands)))
    # Copied, since any of them may be a view of another, or of an operand that changes later.
    first = np.array(results.pop(item))
    _unclaimed[key] = {k: x if np.asarray(x).flags.owndata else np.array(x) for k, x in results.items()}
    weakref.finalize(first, _unclaimed.pop, key, None)
    return first


def _call(
    *operands: ArrayLike,
    arguments: str,
    dtype: np.dtype[Any],
    function: str,
    item: int | None,
    result_shape: shapes.Shape = shapes.UNKNOWN,
) -> ArrayLike:
    """Computes an opaque node, and checks that the result has the node's dtype and shape."""
    if item is None:
        array = np.asarray(run(function, arguments, operands))
    else:
        array = _one_of_several(function, arguments, operands, item)
    fits = len(result_shape) == array.ndim and all(
        isinstance(want, str) or want == have for want, have in zip(result_shape, array.shape, strict=True)
    )
    if not np.can_cast(array.dtype, dtype, "same_kind") or (shapes.has_rank(result_shape) and not fits):
        raise AlgsimpError(
            f"{function} gave {array.dtype}{list(array.shape)} for these values, where the program expects "
            f"{dtype}{shapes.describe(result_shape)}"
        )
    # Copied if need be, so that no stage has to know whether the function returns a view.
    shared = any(np.may_share_memory(array, operand) for operand in operands)
    return array.astype(dtype, copy=shared or not array.flags.writeable)


RECORDS = (
    record("elementwise_call", _call, _UNKNOWN, attributes=_ATTRIBUTES),
    record("array_call", _call, _ON_ARRAYS),
    record("continuous_call", _call, _ON_ARRAYS, step=False),  # for a function that is known not to jump
)  # fmt: skip
