"""An answer as program text in the author's own words."""

from __future__ import annotations

from algsimp.analysis.steps import pinned
from algsimp.analysis.sums import PROTECTED
from algsimp.ir.node import Node, constant, count_uses, make
from algsimp.ir.notation import yields_scalar
from algsimp.ir.printer import Sharing, name_all_work, program_text
from algsimp.ir.program import Program
from algsimp.ir.spelling.wording import Wording
from algsimp.write.readable import stable_forms
from algsimp.write.readable.names import carried

_BETWEEN_SCALARS = (("scalar", True),)


def answer_text(
    program: Program, wording: Wording, *, exact: bool, typed: bool = False, sharing: Sharing = name_all_work
) -> str:
    """Parts that rewriting left alone are spelled as they were written, and values keep their names."""
    order = program.nodes()
    fixed, uses = set(order) if exact else pinned(order), count_uses(order, program.outputs)
    plain: dict[Node, Node] = {}
    for node in order:
        args = tuple(plain[arg] for arg in node.args)
        new = make(node.operator, args) if node.attrs == PROTECTED else node.with_args(args)
        if _is_square(new) and args[0] not in wording.names:
            new = make("square", args[:1])  # which needs no line for its base
        if node not in fixed and new not in wording.forms:
            new = stable_forms.by_name(node, uses, plain) or _with_power_sign(new)
        plain[node] = new
    shown = program.with_outputs(plain[node] for node in program.outputs)
    return program_text(shown, carried(wording, shown.outputs, shown.inputs), typed=typed, sharing=sharing)


def _is_square(node: Node) -> bool:
    """Whether it multiplies a compound value by itself."""
    is_product = node.op == "multiply" and node.dtype.kind == "f"
    return is_product and node.args[0] is node.args[1] and bool(node.args[0].args)


def _with_power_sign(node: Node) -> Node:
    """`s**2` for `square(s)`. Between NumPy scalars `**` is libm's, whose last bit can differ."""
    if node.op not in ("square", "power") or node.dtype.kind != "f":
        return node
    if not all(yields_scalar(arg) and arg.op != "astype" for arg in node.args):
        return node
    return make("power", (*node.args, constant(2, node.dtype))[:2], _BETWEEN_SCALARS)
