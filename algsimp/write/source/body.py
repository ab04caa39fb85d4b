"""The statements of NumPy source, which compute in place."""

from __future__ import annotations

import builtins
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from algsimp.ir import shapes
from algsimp.ir.node import Node
from algsimp.ir.notation import Operand, fresh_names, is_filled, spare_names
from algsimp.ir.scalars import is_infix
from algsimp.ir.spelling.phrases import ATOM, PRODUCT, Phrase
from algsimp.write.source.broadcasts import tile_shape
from algsimp.write.source.notation import NumPyNotation
from algsimp.write.source.schedule import Step
from algsimp.write.source.temporaries import Temporaries, Temporary

_LONGEST_OPERAND = 60
"""A longer expression gets a line of its own."""
_LARGEST_INLINE, _INLINE_RATIO = 1024, 16
"""Operations on up to 1024 elements are plain expressions, if the program has some 16 times as large."""
_GLOBALS = {*vars(builtins), "simplified"}
"""The names that the module's own constants must not hide."""


def _is_view(node: Node) -> bool:
    """Whether its value may share memory with its first operand."""
    return node.op == "keep" or (node.operator.view and not is_filled(node))


def _takes_out(node: Node) -> bool:
    operator = node.operator
    is_ufunc = (
        operator.special or isinstance(operator.evaluate, np.ufunc) or operator.symbol or node.op == "clip"
    )
    return operator.kind == "elementwise" and bool(is_ufunc) and not is_infix(node)


class Body:
    """Writes `steps` in order. The `watched` scalars come first, so that one `errstate` can cover them.

    A node that has one of the `destinations` is written into the array of that name.
    """

    def __init__(
        self,
        steps: Sequence[Step],
        outputs: Sequence[Node],
        notation: NumPyNotation,
        watched: Collection[Node],
        destinations: Mapping[Node, str],
    ) -> None:
        self._notation, self._names, self._destinations = notation, notation.wording.names, destinations
        self._small_names = spare_names("sqr", notation.taken)
        self._constant_names = fresh_names("C", notation.taken)
        self._phrases: dict[Node, Phrase] = {}
        self._temporary_of: dict[Node, Temporary] = {}
        self._labels = self._chain_labels(steps)
        largest = max((shapes.nominal_size(step.node.shape) for step in steps), default=1)
        self._largest_inline = min(_LARGEST_INLINE, largest // _INLINE_RATIO)

        self.temporaries = Temporaries(spare_names("tuvw", notation.taken))
        self.constants: list[str] = []
        """The module's lines that define arrays of constants."""
        self._lines: list[str] = []
        later = [step for step in steps if step.node.args and step.node not in watched]
        self._exposed = {*outputs, *[need.node for step in later for need in step.needs]}.intersection(
            watched
        )
        for step in steps:
            if not step.node.args or step.node in watched:
                self._phrases[step.node] = self._write(step)
        self.watched_lines, self._lines = self._lines, []
        for step in later:
            self._phrases[step.node] = self._write(step)
        self.results = self._results(outputs)
        """The text of each output."""

    def statements(self) -> list[str]:
        deletions, lines = self.temporaries.deletions(), []
        for k, line in enumerate(self._lines):
            if k in deletions:
                lines.append(f"del {', '.join(deletions[k])}")
            lines.append(line)
        return lines

    def _chain_labels(self, steps: Sequence[Step]) -> dict[Node, str]:
        """The author's name for each named value, and for the steps that build it up in one array."""
        labels = dict(self._names)
        for step in reversed(steps) if labels else ():
            node = step.node
            if node in labels and not _is_view(node):
                links = (
                    x.node
                    for x in reversed(step.needs)
                    if x.uses == 1 and x.node.args and x.node not in labels and not _is_view(x.node)
                )
                if link := next((x for x in links if (x.shape, x.dtype) == (node.shape, node.dtype)), None):
                    labels[link] = labels[node]
        return labels

    def _write(self, step: Step) -> Phrase:
        """Emits what computes the step, and returns what stands for it."""
        node = step.node
        if not node.args:
            phrase = self._notation.spell(node, ())
            if node.op == "input" or not node.shape:
                return phrase
            name = self._names.get(node, "")
            if not name or name in _GLOBALS:
                name = next(self._constant_names)
            self.constants.append(f"{name} = {phrase.text}")
            return Phrase(name)
        operands = [self._phrases[x] if isinstance(x, Node) else x for x in step.operands]
        if len(node.shape) > 2 and not step.keeps_layout:
            operands = [self._tiled(*pair, node) for pair in zip(step.operands, operands, strict=True)]
        read = [
            self._temporary_of[x] for x in step.operands if isinstance(x, Node) and x in self._temporary_of
        ]
        if (is_view := _is_view(node)) and node.args[0] in self._temporary_of:
            self._temporary_of[node] = read.pop(0)
            self._temporary_of[node].reads_left += step.uses - 1
        for temporary in read:
            self.temporaries.read(temporary, len(self._lines))
        is_large = shapes.nominal_size(node.shape) > self._largest_inline or not shapes.has_rank(node.shape)
        if destination := self._destinations.get(node):
            if _takes_out(node):
                self._lines.append(self._notation.into(destination, destination, node, operands))
            else:
                self._lines.append(f"{destination}[...] = {self._spell(step, operands).text}")
            return Phrase(destination)
        if node.shape and is_large and not is_view:
            return self._store(step, operands)
        phrase = self._spell(step, operands)
        is_short = phrase.text.isidentifier() or (step.uses == 1 and len(phrase.text) <= _LONGEST_OPERAND)
        if is_short and not (read or node in self._names or node in self._exposed):
            return phrase
        name = self._names.get(node) or next(self._small_names)
        self._lines.append(f"{name} = {phrase.text}")
        return Phrase(name)

    def _tiled(self, operand: Operand, phrase: Phrase, reader: Node) -> Phrase:
        """The operand, repeated over two axes if it is a short row."""
        shape = tile_shape(operand, reader) if isinstance(operand, Node) else None
        return self._notation.call("full", str(shape), phrase.text) if shape else phrase

    def _spell(self, step: Step, operands: Sequence[Phrase]) -> Phrase:
        if not step.template:
            return self._notation.spell(step.node, operands)
        text = step.template.format(*[x.at_least(ATOM) for x in operands], np=self._notation.numpy)
        return Phrase(text, ATOM if text.endswith(")") else PRODUCT)

    def _store(self, step: Step, operands: Sequence[Phrase]) -> Phrase:
        """Emits a step whose value goes into a temporary, a dead one if there is one that fits."""
        node, line, label = step.node, len(self._lines), self._labels.get(step.node, "")
        if (target := self._reusable(step, label)) is not None:
            # A spare name that it had before still refers to it.
            out = target.spare_name if not label and target.spare_name in target.variables else target.name
            self.temporaries.name(target, label, line)
            self._lines.append(self._notation.into(out, target.name, node, operands))
        else:
            target, text = self.temporaries.allocate(node, line), self._spell(step, operands).text
            self.temporaries.name(target, label, line)
            if not shapes.has_rank(node.shape):  # at rank 0 NumPy gives a scalar, which cannot be written to
                text = self._notation.call("asarray", text).text
            self._lines.append(f"{target.name} = {text}")
        target.reads_left, self._temporary_of[node] = step.uses, target
        return Phrase(target.name)

    def _reusable(self, step: Step, label: str) -> Temporary | None:
        """An array to write the step into: that of an operand that it reads last, or else any dead one."""
        node, arrays = step.node, [x for x in step.operands if isinstance(x, Node) and x.shape]
        read_last = [
            array
            for x in arrays
            if (array := self._temporary_of.get(x)) and array.holder is x and not array.reads_left
        ]
        dying = [
            array
            for array in read_last
            if (array.holder.shape, array.holder.dtype) == (node.shape, node.dtype)
        ]
        if not _takes_out(node) or (step.keeps_layout and not (dying and len(set(arrays)) == 1)):
            return None
        if step.keeps_bits and node.is_complex and node.op in ("multiply", "square"):
            return None  # written over an operand of one element, NumPy's complex product rounds differently
        fitting = (array for array in dying if array.name == (label or array.spare_name))
        return self.temporaries.reuse(node, next(fitting, dying[0] if dying else None))

    def _results(self, outputs: Sequence[Node]) -> list[str]:
        """The text of each output, copied unless its memory is new, writable and no other output's."""
        texts, taken = [], set[Node]()
        for output in outputs:
            owner, writable = output, True
            while _is_view(owner):
                writable &= not (owner.operator.broadcasts or owner.op == "diagonal")
                owner = owner.args[0]
            is_passed = owner.op == "input" and owner.name in self._notation.as_passed
            is_own = writable and (bool(owner.args) or not (owner.shape or is_passed)) and owner not in taken
            phrase = self._phrases[output]
            texts.append(phrase.text if is_own else f"{phrase.at_least(ATOM)}.copy()")
            taken.add(owner)
        return texts
