"""The lines by which NumPy source refuses arguments that it was not made for."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from algsimp.analysis.facts import FactTable, limits
from algsimp.ir import shapes
from algsimp.ir.node import Node, walk
from algsimp.ir.spelling.phrases import string_text, tuple_text
from algsimp.write.source.notation import NumPyNotation

CHECK = '''\
def {name}(name, value, dtype, shape=None):
    """The argument as an array, or as a scalar. An extent of None may have any length."""
    array = {np}.asarray(value)
    if array.dtype != dtype:
        is_number = type(value) in (bool, int, float, complex) and {np}.result_type(value, dtype) == dtype
        if not is_number and (array.dtype, dtype) != ({np}.int64, {np}.float64):
            raise TypeError(f"{{name}} is {{array.dtype}}, but this code was made for {{dtype.__name__}}")
        array = {np}.asarray(value, dtype)
    if shape is not None and array.shape != shape:
        if array.ndim != len(shape) or [m for m, n in zip(shape, array.shape) if m not in (n, None)]:
            raise ValueError(f"{{name}} has the shape {{array.shape}}, but this code was made for {{shape}}")
    return array[()] if shape == () else array'''
"""Python's numbers convert as they promote, and lists of integers stand for floats. Nothing else converts."""

OUT_OF_RANGE = """\
def {name}(fault, flag):
    raise ValueError(f"{{fault}} in a regrouped product of scalars: use the program as written")"""

_PRODUCTS = ("multiply", "divide", "reciprocal", "square", "negative")
"""What a monomial of inputs is made of."""


def is_pointwise(nodes: Sequence[Node]) -> bool:
    """Whether broadcasting the inputs first changes no element of the outputs."""
    return all(node.operator.kind in ("leaf", "elementwise") or node.op == "broadcast_like" for node in nodes)


def checks(notation: NumPyNotation, check: str, names: Collection[str], *, broadcasts: bool) -> list[str]:
    """Lines that check the inputs in `names` by calling `check`, and give them their declared types.

    Inputs with no declared shape share one. With `broadcasts` they are given it, and otherwise must have it.
    """
    lines, extents, unshaped = [], dict[shapes.Dim, str](), list[str]()
    for name, spec in notation.program.inputs.items():
        if name not in names:
            continue
        arguments = [string_text(name), name, notation.dtype(spec.dtype)]
        repeats = []
        if shapes.has_rank(spec.shape):
            arguments.append(_expected(spec.shape, extents))
            for axis, dim in enumerate(spec.shape):
                extents.setdefault(dim, f"{name}.shape[{axis}]")
            if any(isinstance(dim, str) and spec.shape.count(dim) > 1 for dim in spec.shape):
                repeats = [f"{check}({', '.join(arguments[:3])}, {_expected(spec.shape, extents)})"]
        elif spec.shape == shapes.UNKNOWN:
            arguments += [f"{unshaped[0]}.shape"] if unshaped and not broadcasts else []
            unshaped.append(name)
        bounds = f"  # assumed in [{spec.range[0]:g}, {spec.range[1]:g}]" if spec.range else ""
        form = f"[() if {notation.call('isscalar', name).text} else ...]" * (name in notation.as_passed)
        lines += [f"{name} = {check}({', '.join(arguments)}){form}{bounds}", *repeats]
    if broadcasts and len(unshaped) > 1:
        lines.append(f"{', '.join(unshaped)} = {notation.call('broadcast_arrays', *unshaped).text}")
    return lines


def _expected(shape: shapes.Shape, extents: dict[shapes.Dim, str]) -> str:
    return tuple_text([extents.get(dim) if isinstance(dim, str) else dim for dim in shape])


def regrouped_scalars(order: Sequence[Node], written: Collection[Node], facts: FactTable) -> set[Node]:
    """The products of several scalar inputs that rewriting has made, and what they are made of.

    `x/m/m` has a value where `m*m` overflows, so source checks these, which costs nothing.
    """
    degrees: dict[Node, int] = {}
    for node in order:
        if node.shape or node.dtype.kind != "f":
            continue
        if not node.args:
            degrees[node] = int(node.op == "input")
        elif node.op in _PRODUCTS and all(arg in degrees for arg in node.args):
            if facts[node].octaves > limits(node.dtype).octaves:  # then the author computed it too
                continue
            degrees[node] = sum(degrees[arg] for arg in node.args) * (1 + (node.op == "square"))
    new = [node for node, degree in degrees.items() if degree > 1 and node not in written]
    return {node for node in walk(new) if node.args}
