"""Calls whose lowering has NumPy's values, but may add in another order.

The last bits of `dot`, `norm` and their kin depend on the function that is called and on how its operands lie
in memory, which in turn depends on copies such as `ravel` and `ones_like`. So each such call is read as an
opaque node, and is lowered later, unless NumPy's bits are promised.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from algsimp.ir.node import Node, bits_of, has_any, make, transform
from algsimp.ir.ops.opaque import bind_arguments

OPERATOR = "continuous_call"
_OPERATOR_BIT = bits_of([OPERATOR])


def may_occur(outputs: Sequence[Node]) -> bool:
    """Whether there may be a deferred call under these nodes. It needs no walk."""
    return has_any(outputs, _OPERATOR_BIT)


def call(path: str, lowering: Callable[..., Node], operands: Sequence[Node], template: str = "{}") -> Node:
    """The node for a call of the function with this dotted name.

    `template` is the text between the call's brackets, with `{}` for the operands.
    """
    arguments = template.format(", ".join(f"_{k}" for k in range(len(operands))))
    lowered = lower(lowering, arguments, operands)
    attrs = {"arguments": arguments, "dtype": lowered.dtype, "function": path, "item": None}
    return make(OPERATOR, tuple(operands), (*attrs.items(), ("result_shape", lowered.shape)))


def product(path: str, lowering: Callable[..., Node], operands: Sequence[Node], template: str = "{}") -> Node:
    """As `call`, but a product of integers is lowered at once, since it is exact in any order."""
    node = call(path, lowering, operands, template)
    return node if node.dtype.kind in "fc" else lower(lowering, node.attr("arguments"), operands)


def made_final(outputs: Sequence[Node], calls: Container[Node]) -> tuple[Node, ...]:
    """The graph with these deferred calls as opaque ones, which are never lowered."""
    return transform(
        outputs, lambda x, args: make("array_call", args, x.attrs) if x in calls else x.with_args(args)
    )


def lower(lowering: Callable[..., Node], arguments: str, operands: Sequence[Node]) -> Node:
    args, keywords = bind_arguments(arguments, operands)
    return lowering(*args, **keywords)
