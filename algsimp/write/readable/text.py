"""An answer as program text in the author's own words."""

from __future__ import annotations

from algsimp.analysis.steps import pinned
from algsimp.analysis.sums import PROTECTED
from algsimp.ir.node import Node, constant, make, transform
from algsimp.ir.notation import yields_scalar
from algsimp.ir.printer import Sharing, name_all_work, program_text
from algsimp.ir.program import Program
from algsimp.ir.spelling.wording import Wording
from algsimp.write.readable.names import carried

_BETWEEN_SCALARS = (("scalar", True),)


def answer_text(
    program: Program, wording: Wording, *, exact: bool, typed: bool = False, sharing: Sharing = name_all_work
) -> str:
    """Parts that rewriting left alone are spelled as they were written, and values keep their names."""
    fixed = pinned(program.nodes())

    def plain(node: Node, args: tuple[Node, ...]) -> Node:
        if node.attrs == PROTECTED:
            return make(node.operator, args)
        new = node.with_args(args)
        if new.op == "multiply" and args[0] is args[1] and args[0].args and args[0] not in wording.names:
            new = (
                make("square", args[:1]) if new.dtype.kind == "f" else new
            )  # which needs no line for its base
        return new if exact or node in fixed or new in wording.forms else _with_power_sign(new)

    shown = program.with_outputs(transform(program.outputs, plain))
    return program_text(shown, carried(wording, shown.outputs, shown.inputs), typed=typed, sharing=sharing)


def _with_power_sign(node: Node) -> Node:
    """`s**2` for `square(s)`. Between NumPy scalars `**` is libm's, whose last bit can differ."""
    if node.op not in ("square", "power") or node.dtype.kind != "f":
        return node
    if not all(yields_scalar(arg) and arg.op != "astype" for arg in node.args):
        return node
    return make("power", (*node.args, constant(2, node.dtype))[:2], _BETWEEN_SCALARS)
