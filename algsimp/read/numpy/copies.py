"""How NumPy holds the results of functions that compute nothing, such as `array`, `copy` and `ones_like`.

Their lowerings have the right elements. But the layout in memory decides the order of a later sum, and an
operator treats a scalar otherwise than an array with no axes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from algsimp.ir import build, scalars
from algsimp.ir.node import Node
from algsimp.ir.scalars import Form
from algsimp.read.numpy import deferred, layout, opaque, operands
from algsimp.read.numpy.scalars import DTYPES

COPY_UNCHANGED = ("array", "astype", "clip", "conj", "conjugate", "positive")
"""Functions that copy even where their lowering is their operand. They keep its order, and close its gaps."""
_GIVE_ARRAYS = (
    "array", "asanyarray", "asarray", "copy", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like",
)  # fmt: skip
_GIVE_SCALARS = ("clip", "conj", "conjugate", "positive", *DTYPES)


def with_form(name: str, result: object) -> object:
    """The function's result, as the scalar or the array that NumPy gives if it has no axes."""
    if not isinstance(result, Node) or not scalars.may_lack_axes(result):
        return result
    form = scalars.form_of(result)
    if name in _GIVE_ARRAYS and form is not Form.ARRAY:
        return _deferred("asarray", [result])
    needs_scalar = name in _GIVE_SCALARS and not result.shape and form is not Form.SCALAR
    return build.getitem(result, ()) if needs_scalar else result


def with_layout(
    name: str, result: object, args: Sequence[object], keywords: Mapping[str, object], is_method: bool = False
) -> object:
    """The result of a function or a method, as a deferred call if NumPy lays it out in its own way."""
    if not isinstance(result, Node) or not result.shape:
        return result
    if name in ("ascontiguousarray", "select") or (
        name == "full" and result.op == "broadcast_to" and result.args[0].shape
    ):
        return _deferred("copy", [result], layout.IN_C_ORDER)
    if not args or not isinstance(like := args[0], Node) or like.op == "constant" or not like.shape:
        return result
    if result is like and name in COPY_UNCHANGED:
        is_same_array = not keywords.get("copy", True) or (is_method and name.startswith("conj"))
        return result if is_same_array else _deferred("copy", [like])
    name = "ravel" if name == "flatten" else name
    if name == "asarray" or f"numpy.{name}" not in layout.COPIES or (name == "full_like" and len(args) < 2):
        return result
    if result.op == "broadcast_like" and result.args[1] is like:  # it runs as `full_like`
        return result
    given, options = [like], layout.IN_C_ORDER * (is_method and name == "copy")
    if name == "full_like" and opaque.is_literal(args[1]):
        options = f", {args[1]!r}"
    elif name == "full_like":
        given.append(operands.array(args[1]))
    return _deferred(name, given, options + f", dtype={result.dtype.name!r}" * (result.dtype != like.dtype))


def _deferred(name: str, given: Sequence[Node], options: str = "") -> Node:
    return deferred.call(path := f"numpy.{name}", layout.COPIES[path], given, "{}" + options)
