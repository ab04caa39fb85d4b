"""What a program returns, as nodes."""

from __future__ import annotations

from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import Node, walk
from algsimp.ir.scalars import AS_ARRAY, is_infix
from algsimp.read.numpy import deferred
from algsimp.read.numpy.operands import array
from algsimp.read.numpy.products import is_copy, lower_calls


def outputs(value: object) -> tuple[tuple[Node, ...], bool, tuple[str, ...]]:
    """A program's results, whether there may be several, and their keys if they came as a dict."""
    if not isinstance(value, tuple | list | dict):
        return _without_unseen_copies((array(value),)), False, ()
    names, items = (tuple(value), list(value.values())) if isinstance(value, dict) else ((), value)
    if not all(isinstance(name, str) for name in names):
        raise AlgsimpTypeError("the keys of a dict of results must be strings")
    if not items or any(isinstance(item, tuple | dict) for item in items):
        raise AlgsimpError("the result must be an array, or one flat tuple or dict of arrays")
    return _without_unseen_copies(tuple(map(array, items))), True, names


def _without_unseen_copies(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    """Lowers the deferred copies whose layout in memory no sum or product can see."""
    if not deferred.may_occur(nodes):
        return nodes
    order = walk(nodes)
    combining = ("reduction", "contraction", "opaque")
    seen = walk(x for x in order if x.operator.kind in combining and not is_copy(x))
    copies = (x for x in seen if x.attr("function") != AS_ARRAY)
    return lower_calls(nodes, {*copies, *filter(is_infix, order)})
