"""How the author wrote a program, so that an answer can keep their names, order and spelling."""

from __future__ import annotations

import dataclasses
import functools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program, Spec
from algsimp.ir.spelling.phrases import ATOM, INFIXES, needs_brackets
from algsimp.pickling import Reduced, reduced

_LONGEST_FORM = 400
"""The longest form that is kept, in characters and slots.

Named lists and extents are written out in place, and could grow exponentially.
"""
_BUILT_IN = re.compile(
    r"np|numpy|scipy|sympy|math|linalg|pi|inf|nan|euler_gamma|newaxis|bool_?|intp|(u?int|float|complex)\d*"
)
"""The modules, numbers and dtypes that text and source may need to spell."""


class Slot(NamedTuple):
    """The place of an array in a `Form`."""

    node: Node
    binding: int = 0
    """The least binding that the array's text may have without brackets."""


class Form(NamedTuple):
    """An expression as it was written, with slots for the arrays that it reads."""

    pieces: tuple[str | Slot, ...]
    binding: int = ATOM
    mentions: frozenset[str] = frozenset()
    """The named numbers in its text."""

    @property
    def slots(self) -> list[Slot]:
        return [piece for piece in self.pieces if isinstance(piece, Slot)]

    @property
    def text(self) -> str:
        """The form's text with the slots left out."""
        return "".join(piece for piece in self.pieces if isinstance(piece, str))


def joined(parts: Iterable[str | tuple[Form | None, int]], binding: int = ATOM) -> Form | None:
    """Joins strings and forms into one form, or gives None if a form is missing or the whole is too long.

    Each form comes with the least binding that it may have without brackets.
    """
    pieces: list[str | Slot] = []
    mentions: frozenset[str] = frozenset()
    for part in parts:
        if isinstance(part, str):
            pieces.append(part)
            continue
        form, least = part
        if form is None:
            return None
        if len(form.pieces) == 1 and isinstance(only := form.pieces[0], Slot):
            pieces.append(Slot(only.node, max(least, only.binding)))
        else:
            pieces += ["(", *form.pieces, ")"] if needs_brackets(form.binding, least) else form.pieces
            mentions |= form.mentions
    length = sum(len(piece) if isinstance(piece, str) else 1 for piece in pieces)
    return Form(tuple(pieces), binding, mentions) if length <= _LONGEST_FORM else None


def infix_form(left: Form | None, symbol: str, right: Form | None) -> Form | None:
    layout = INFIXES[symbol]
    return joined([(left, layout.left), layout.sign, (right, layout.right)], layout.binding)


def is_free_name(name: str, inputs: Collection[str]) -> bool:
    """Whether an answer can use the name for a value."""
    if not name.isascii():  # Python takes two spellings of a letter, such as phi's, for one
        as_read = functools.partial(unicodedata.normalize, "NFKC")
        if as_read(name) != name or name in map(as_read, inputs):
            return False
    return name.isidentifier() and name not in inputs and not _BUILT_IN.fullmatch(name)


@dataclass(frozen=True)
class Wording:
    """The names, expressions and literals that the author used.

    Each part may be empty. No name is used twice, and none is an input's.
    """

    names: Mapping[Node, str] = field(default_factory=dict)
    """The arrays that the author named, in the order of their lines."""
    forms: Mapping[Node, Form] = field(default_factory=dict)
    numbers: Mapping[str, Form] = field(default_factory=dict)
    """The definition of each named Python value, such as `g = 9.81`, in the order of their lines.

    These and `literals` are arithmetic on literals, on earlier names and on pi.
    """
    literals: Mapping[int | float, Form] = field(default_factory=dict)
    """For some positive numbers, the name or the expression that the author always wrote them as."""
    divisors: tuple[float, ...] = ()
    """The author's short literals: a folded constant may be shown as a quotient by one of them."""
    numpy_prefix: str = ""
    """What the author put before every one of NumPy's functions, such as "np."."""

    def mapped(self, rewrite: Callable[[Sequence[Node]], Sequence[Node]]) -> Wording:
        """The wording for the nodes that `rewrite` gives in place of these. A node's own spelling wins."""
        old = self.nodes()
        new = dict(zip(old, rewrite(old), strict=True))
        names, forms = dict[Node, str](), dict[Node, Form]()
        for node, name in self.names.items():
            if new[node].op != "input":
                names.setdefault(new[node], name)
        for node, form in sorted(self.forms.items(), key=lambda item: new[item[0]] is not item[0]):
            pieces = tuple(x if isinstance(x, str) else Slot(new[x.node], x.binding) for x in form.pieces)
            if new[node] not in {new[slot.node] for slot in form.slots}:
                forms.setdefault(new[node], form._replace(pieces=pieces))
        return dataclasses.replace(self, names=names, forms=forms)

    def nodes(self) -> list[Node]:
        """Each node that has a name or a form, or that fills a slot."""
        slots = [slot.node for form in self.forms.values() for slot in form.slots]
        return list(dict.fromkeys([*self.names, *self.forms, *slots]))

    def __reduce__(self) -> Reduced:
        """Pickles only the names and the forms, since the rest can be read again from text."""
        place = {node: k for k, node in enumerate(self.nodes())}
        inputs = {x.name: Spec(x.shape, x.dtype) for x in walk(place) if x.op == "input"}
        return reduced(
            "Wording",
            nodes=Program(inputs, tuple(place)),
            names={place[node]: name for node, name in self.names.items()},
            forms={
                place[node]: (
                    binding,
                    [x if isinstance(x, str) else (place[x.node], x.binding) for x in pieces],
                )
                for node, (pieces, binding, _) in self.forms.items()
            },
        )


def _unpickle(
    nodes: Program, names: Mapping[int, str], forms: Mapping[int, tuple[int, list[str | tuple[int, int]]]]
) -> Wording:
    at = nodes.outputs
    return Wording(
        {at[k]: name for k, name in names.items()},
        {
            at[k]: Form(tuple(x if isinstance(x, str) else Slot(at[x[0]], x[1]) for x in pieces), binding)
            for k, (binding, pieces) in forms.items()
        },
    )
