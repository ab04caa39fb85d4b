"""Programs as text that people can read, and that reads back to the same values."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from algsimp.ir import shapes
from algsimp.ir.node import Node, walk
from algsimp.ir.notation import Notation, Operand, spare_names
from algsimp.ir.postorder import postorder
from algsimp.ir.program import Program, Spec
from algsimp.ir.spelling.phrases import Phrase, string_text, tuple_text
from algsimp.ir.spelling.wording import Wording

_LONGEST_OPERAND, _LONGEST_AS_WRITTEN = 100, 320
"""In characters: a longer operand gets a line of its own, which bounds nesting and keeps the time linear.

The second limit is for an operand that keeps the author's spelling.
"""
_LONGEST_REPEATED_VIEW = 24
"""A shorter view of a name, such as `x.T` or `u[1:-1]`, is clearer repeated than named."""

Sharing = Callable[[Node, Phrase, int], bool]
"""Whether to name a value, given its text and its number of uses, which is above one."""


class _Line(NamedTuple):
    text: str
    values: tuple[Node, ...] = ()


def name_all_work(node: Node, phrase: Phrase, uses: int) -> bool:
    """Names whatever would otherwise be computed twice."""
    is_view = node.operator.view and "(" not in phrase.text and len(phrase.text) <= _LONGEST_REPEATED_VIEW
    return not (phrase.is_number or is_view)


def name_if_shorter(node: Node, phrase: Phrase, uses: int) -> bool:
    """Names a value only if the text gets much shorter, since a name must be looked up."""
    return (uses - 1) * len(phrase.text) > 2 * (len("t0 = \n") + uses * len("t0"))


def program_text(
    program: Program, wording: Wording | None = None, *, typed: bool = False, sharing: Sharing = name_all_work
) -> str:
    """A line for each named, shared or long value, then the outputs. With `typed`, comments give types."""
    return notated(Notation(program, wording), typed=typed, sharing=sharing)


def notated(notation: Notation, *, typed: bool, sharing: Sharing) -> str:
    """The text of the notation's program, as `program_text` lays it out."""
    return "\n".join(
        f"{text}  # {', '.join(map(_type_text, values))}" if typed and values else text
        for text, values in _lines(notation, sharing)
    )


def expression_text(node: Node) -> str:
    """The node as one line, for messages. Long values are assigned first, separated by semicolons."""
    inputs = {leaf.name: Spec(leaf.shape, leaf.dtype) for leaf in walk([node]) if leaf.op == "input"}
    return "; ".join(line.text for line in _lines(Notation(Program(inputs, (node,))), lambda *_: False))


def outputs_text(program: Program, texts: Sequence[str]) -> str:
    """The program's result as one value, a tuple or a dict. A long one has a line for each item."""
    if len(texts) == 1 and not program.returns_tuple:
        return texts[0]
    keys = [f"{string_text(name)}: " for name in program.output_names]
    items, (left, right) = (list(map(str.__add__, keys, texts)), "{}") if keys else (texts, "()")
    line = left + ", ".join(items) + right if keys else tuple_text(items)
    if len(line) <= _LONGEST_OPERAND or len(items) == 1:
        return line
    return "\n".join([left, *[f"    {item}," for item in items], right])


def _type_text(node: Node) -> str:
    return f"{node.dtype}{shapes.describe(node.shape)}"


def _lines(notation: Notation, sharing: Sharing) -> list[_Line]:
    program, wording = notation.program, notation.wording
    operands: dict[Node, Sequence[Operand]] = {}
    calls = set(notation.shared_calls.values())
    forms = {node: form for node, form in wording.forms.items() if node not in notation.shared_calls}

    def reads(node: Node) -> list[Node]:
        if node not in operands:
            form = forms.get(node)
            operands[node] = [slot.node for slot in form.slots] if form else notation.operands(node)
        return [x for x in operands[node] if isinstance(x, Node)]

    order = postorder(program.outputs, reads)
    if wording.names:
        order = postorder([*[node for node in wording.names if node in operands], *program.outputs], reads)
    uses = Counter([*program.outputs, *[x for node in order for x in reads(node)]])

    # A line such as `exp(t0)` or `t0 - 1` would add too little to be worth splitting off.
    ends = [node for node in (*program.outputs, *wording.names) if node in operands]
    whole = {*program.outputs, *[x[0] for x in map(reads, ends) if len(x) == 1]}

    lines: list[_Line] = []
    phrases: dict[Node, Phrase] = {}
    spare = spare_names("tuvw", notation.taken)
    for node in order:
        spelled = [phrases[x] if isinstance(x, Node) else x for x in operands[node]]
        form = forms.get(node)
        phrase = notation.written(form, spelled) if form else notation.spell(node, spelled)
        is_long = len(phrase.text) > (_LONGEST_AS_WRITTEN if form else _LONGEST_OPERAND)
        is_shared = uses[node] > 1 and (is_long or node in calls or sharing(node, phrase, uses[node]))
        if node.op != "input" and (is_shared or (is_long and node not in whole) or node in wording.names):
            name = wording.names.get(node) or next(spare)
            lines.append(_Line(f"{name} = {phrase.text}", (node,) * (node not in calls)))
            phrase = Phrase(name)
        phrases[node] = phrase
    for node in set(program.outputs).difference(wording.names):
        has_pythons_dtype = node.number is not None and node.dtype == type(node.number)
        if has_pythons_dtype:
            phrases[node] = notation.number(node.value.flat[0])
    result = outputs_text(program, [phrases[node].text for node in program.outputs])
    return [*map(_Line, notation.definitions()), *lines, _Line(result, program.outputs)]
