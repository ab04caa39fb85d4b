"""Local steps that keep NumPy's bits: one spelling for each operation, constants folded, shapes restored."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from algsimp.ir import build, scalars, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import compute
from algsimp.ir.node import Node, constant, make

BROADCASTS = ("broadcast_to", "broadcast_like")
_SMALL_CONSTANT = 64
"""A folded constant of this many elements costs nothing to store, even where its operands were smaller."""


def canonical(node: Node) -> Node:
    """The node in its standard spelling, so that a rule needs only one: `x**2`, `1/x`, `x - y`, `x - 2`."""
    op, args = node.op, node.args
    if scalars.is_infix(node):
        return node
    if op == "multiply":
        first, second = args
        if first is second and not (node.is_complex and scalars.may_lack_axes(node)):
            return make("square", (first,))
        if (first.number == -1 or second.number == -1) and node.dtype.kind != "c":
            return make("negative", (second if first.number == -1 else first,))
    elif op == "reciprocal" and node.dtype.kind == "f":
        return make("divide", (constant(1, node.dtype), args[0]))
    elif op in ("add", "subtract"):
        opposite = "subtract" if op == "add" else "add"
        for first, second in (args, args[::-1]) if op == "add" else (args,):
            if second.op == "negative":
                return make(opposite, (first, second.args[0]), node.attrs)
            if second.op == "constant" and node.dtype.kind == "f" and (second.number or 0) < 0:
                return make(opposite, (first, constant(-second.value, node.dtype)), node.attrs)
    return node


def folded(node: Node) -> Node:
    """The constant that `node` computes, unless it would be larger than its operands."""
    args = node.args
    if not args or args[0].op != "constant" or args[-1].op != "constant" or node.op in BROADCASTS:
        return node
    if any(arg.op != "constant" for arg in args):
        return node
    if not shapes.is_concrete(node.shape):
        return node
    if shapes.nominal_size(node.shape) > max(sum(arg.value.size for arg in args), _SMALL_CONSTANT):
        return node
    try:
        with np.errstate(all="ignore"):
            return constant(compute(node, [arg.value[()] for arg in args]), node.dtype)
    except ValueError as error:
        raise AlgsimpError(f"{node.op} of constants: {error}") from None


def as_fill(node: Node) -> Node:
    """A constant array that holds one value, as a broadcast scalar."""
    flat = node.value.reshape(-1)
    if flat.size < 2 or flat[:1].tobytes() != flat[-1:].tobytes():
        return node
    bits = flat.view(f"u{min(flat.itemsize, 8)}").reshape(flat.size, -1)
    if (bits != bits[0]).any():
        return node
    return build.broadcast_to(constant(flat[0]), node.shape)


def unbroadcast(node: Node) -> Node:
    """The value that a chain of broadcasts repeats."""
    while node.op in BROADCASTS:
        node = node.args[0]
    return node


def fit(node: Node, like: Node) -> Node:
    """`node` in the shape of `like`, the value that it replaces. Rewrites may drop a broadcast."""
    if node.shape == like.shape:
        return node
    core = unbroadcast(node)
    if shapes.is_concrete(like.shape):
        return build.broadcast_to(core, like.shape)
    # Take the shape from inputs where they give it, since nothing has to be computed for them.
    sources, seen = [like], {like}
    for source in sources:  # grows as it goes
        if shapes.broadcast(core.shape, source.shape) == core.shape:
            continue
        if source.operator.kind == "elementwise" or source.op == "broadcast_like":
            sources += [arg for arg in source.args if arg not in seen]
            seen.update(source.args)
        else:
            core = build.broadcast_like(core, source)
    return core


def rebuilt(template: Node, args: Sequence[Node]) -> Node:
    """`template` on new operands, which get their old shapes back wherever shapes matter."""
    if template.op == "broadcast_to":
        return (
            fit(args[0], template) if shapes.is_concrete(template.shape) else template.with_args(tuple(args))
        )
    if template.op == "broadcast_like":
        return build.broadcast_like(args[0], fit(args[1], template.args[1]))
    if template.operator.kind != "elementwise":
        args = [fit(new, old) for new, old in zip(args, template.args, strict=True)]
    return template.with_args(tuple(args))
