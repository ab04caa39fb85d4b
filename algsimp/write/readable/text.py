"""An answer as program text in the author's own words."""

from __future__ import annotations

from collections.abc import Container

from algsimp.analysis.facts import FactTable
from algsimp.analysis.sums import PROTECTED
from algsimp.contract.protect import fixed_nodes
from algsimp.ir import build
from algsimp.ir.node import Node, constant, count_uses, make, walk
from algsimp.ir.notation import Notation
from algsimp.ir.printer import Sharing, name_all_work, notated
from algsimp.ir.program import Program
from algsimp.ir.scalars import Form, form_of, libm_power
from algsimp.ir.spelling.wording import Wording
from algsimp.write.readable import stable_forms
from algsimp.write.readable.names import carried


def answer_text(
    program: Program, wording: Wording, *, exact: bool, typed: bool = False, sharing: Sharing = name_all_work
) -> str:
    """Parts that rewriting left alone are spelled as they were written, and values keep their names."""
    order = program.nodes()
    fixed = set(order if exact else walk(fixed_nodes(program.outputs, FactTable(program.inputs))))
    uses = count_uses(order, program.outputs)
    plain: dict[Node, Node] = {}
    kept: set[Node] = set()
    for node in order:
        args = tuple(plain[arg] for arg in node.args)
        new = make(node.operator, args) if node.attrs == PROTECTED else node.with_args(args)
        if _is_square(new) and args[0] not in wording.names:
            new = make("square", args[:1])  # which needs no line for its base
        elif _is_doubled(new) and args[0] not in wording.names and new not in wording.forms:
            new = make("multiply", (constant(2, new.dtype), args[0]))
        if node not in fixed and new not in wording.forms:
            new = stable_forms.by_name(node, uses, plain) or _with_power_sign(new)
            if new.op == "multiply" and new.is_complex:
                new = make("square", args[:1]) if args[0] is args[1] else _with_coefficient_first(new, kept)
            if new.op == "negative" and new.dtype.kind in "fc":
                new = _with_sign_in_front(new, kept)
            if new.op == "multiply" and new.dtype.kind == "f":
                new = _as_quotient(new, kept)
        if new.op == "subtract" and new.dtype.kind == "f" and new not in wording.forms:
            new = _without_double_minus(new, kept)
        if uses[node] > 1 or new in wording.names or new in wording.forms:
            kept.add(new)
        plain[node] = new
    shown = program.with_outputs(plain[node] for node in program.outputs)
    notation = Notation(shown, carried(wording, shown.outputs, shown.inputs))
    notation.may_round_differently = {new for node, new in plain.items() if node not in fixed}
    return notated(notation, typed=typed, sharing=sharing)


def _is_square(node: Node) -> bool:
    """Whether it multiplies a compound value by itself."""
    is_product = node.op == "multiply" and node.dtype.kind == "f"
    return is_product and node.args[0] is node.args[1] and bool(node.args[0].args)


def _is_doubled(node: Node) -> bool:
    """Whether it adds a compound value to itself."""
    is_sum = node.op == "add" and node.dtype.kind == "f"
    return is_sum and node.args[0] is node.args[1] and bool(node.args[0].args)


def _with_coefficient_first(product: Node, kept: Container[Node]) -> Node:
    """`-1j*x` for `-x*1j`. A complex product may round differently in the other order."""
    coefficient, other = sorted(product.args, key=lambda factor: factor.number is None)
    if coefficient.number is None:
        return product
    signed = other.args[0] if other.op == "astype" else other
    if signed.op == "negative" and signed.dtype.kind in "fc" and signed not in kept and other not in kept:
        coefficient, other = constant(-coefficient.value), build.cast(signed.args[0], product.dtype)
    return product.with_args((coefficient, other))


def _with_sign_in_front(negation: Node, kept: Container[Node]) -> Node:
    """`-a*b/c` for `-(a*b/c)`. The products in `kept` stay whole."""

    def is_open(node: Node) -> bool:
        return node.op in ("multiply", "divide") and node not in kept

    chain: list[tuple[Node, int]] = []
    (factor,) = negation.args
    while is_open(factor):
        order = [(x.number is None, not is_open(x), x.op != "input", x.attr("name", "")) for x in factor.args]
        first = order.index(min(order)) if factor.op == "multiply" else 0
        chain.append((factor, first))
        factor = factor.args[first]
    if not chain or factor.op == "astype":
        return negation
    new = make("negative", (factor,)) if factor.number is None else constant(-factor.value, factor.dtype)
    for product, first in reversed(chain):
        new = product.with_args((new, product.args[1]) if first == 0 else (product.args[0], new))
    return new


def _as_quotient(product: Node, kept: Container[Node]) -> Node:
    """`a/b` for `a*(1/b)`, where nothing else reads the reciprocal and it saves no division."""
    for other, factor in (product.args, product.args[::-1]):
        is_reciprocal = factor.op == "divide" and factor.args[0].number == 1
        if is_reciprocal and factor not in kept and factor.shape == product.shape:
            return make("divide", (other, factor.args[1]))
    return product


def _without_double_minus(difference: Node, kept: Container[Node]) -> Node:
    """`a + b*c` for `a - -b*c`, which has the same bits."""
    first, product = difference.args
    for signed, other in (product.args, product.args[::-1]) if product.op == "multiply" else ():
        if signed.op == "negative" and signed not in kept and product not in kept:
            return make("add", (first, make("multiply", (*signed.args, other))))
    return difference


def _with_power_sign(node: Node) -> Node:
    """`s**2` for `square(s)`. Between NumPy scalars `**` is libm's, whose last bit can differ."""
    if node.op not in ("square", "power") or node.dtype.kind != "f":
        return node
    if not all(not arg.shape and form_of(arg) is Form.SCALAR and arg.op != "astype" for arg in node.args):
        return node
    return libm_power(*(*node.args, constant(2, node.dtype))[:2])
