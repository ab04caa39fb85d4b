"""A program as a stand-alone NumPy module that computes in place."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from algsimp.ir import shapes
from algsimp.ir.node import Node
from algsimp.ir.notation import (
    ATOM,
    PRODUCT,
    Phrase,
    fresh_names,
    tuple_text,
)
from algsimp.ir.program import Program, Spec
from algsimp.write.source.large_arrays import rows_per_block, spans_rows
from algsimp.write.source.notation import NumPyNotation
from algsimp.write.source.schedule import Step, schedule
from algsimp.write.source.temporaries import Temporaries, Temporary

_LONGEST_OPERAND = 60
_LARGEST_INLINE = 1024
"""Operations on up to this many elements are plain expressions, if the program has far larger ones."""


def numpy_source(program: Program, conditions: Iterable[str] = (), *, exact: bool = False) -> str:
    """A module that defines `simplified`. With `exact`, it gives the reference interpreter's bits."""
    return _Writer(program, exact).module(conditions)


def peak_memory(program: Program, *, exact: bool = False) -> int:
    """The most bytes that the module's arrays take at once, outputs included."""
    writer = _Writer(program, exact)
    peak = writer.temporaries.peak_bytes()
    if writer.block_rows is None:
        return peak
    whole = sum(shapes.nominal_size(node.shape) * node.dtype.itemsize for node in program.outputs)
    return whole + peak * writer.block_rows // int(program.outputs[0].shape[0])


def _is_view(node: Node) -> bool:
    """Whether its value may share memory with its first operand."""
    if node.op in ("broadcast_to", "broadcast_like"):
        return node.args[0].number is None
    return node.op in ("keep", "reshape", "transpose", "getitem")


def _takes_out(node: Node) -> bool:
    return node.operator.kind == "elementwise" and node.op not in ("where", "astype")


class _Writer:
    def __init__(self, program: Program, exact: bool) -> None:
        self.program, self.notation = program, NumPyNotation(program)
        self.temporaries = Temporaries(fresh_names("t", program.inputs))
        self.small_names = fresh_names("s", program.inputs)
        self.constant_names = fresh_names("C", program.inputs)
        self.constants: list[str] = []
        self.lines: list[str] = []
        self.phrases: dict[Node, Phrase] = {}
        self.homes: dict[Node, Temporary] = {}

        self.steps, outputs = schedule(program.outputs, self.notation, exact=exact)
        largest = max((shapes.nominal_size(step.node.shape) for step in self.steps), default=1)
        self.largest_inline = min(_LARGEST_INLINE, largest // 16)
        for step in self.steps:
            self.phrases[step.node] = self._write(step)
        self.returned = self._results(outputs)
        self.block_rows = None if exact else rows_per_block([step.node for step in self.steps], outputs)

    def _write(self, step: Step) -> Phrase:
        """Emits what computes the step, and returns what stands for it."""
        node = step.node
        if not node.args:
            phrase = self.notation.spell(node, ())
            if node.op == "input" or not node.shape:
                return phrase
            self.constants.append(f"{(name := next(self.constant_names))} = {phrase.text}")
            return Phrase(name)
        operands = [self.phrases[x] if isinstance(x, Node) else x for x in step.operands]
        read = [self.homes[x] for x in step.operands if isinstance(x, Node) and x in self.homes]
        if (is_view := _is_view(node)) and node.args[0] in self.homes:
            self.homes[node] = read.pop(0)
            self.homes[node].reads_left += step.uses - 1
        for temporary in read:
            self.temporaries.read(temporary, len(self.lines))
        is_large = shapes.nominal_size(node.shape) > self.largest_inline or not shapes.has_rank(node.shape)
        if node.shape and is_large and not is_view:
            return self._store(step, operands)
        phrase = self._spell(step, operands)
        if not read and (
            phrase.text.isidentifier() or (step.uses == 1 and len(phrase.text) <= _LONGEST_OPERAND)
        ):
            return phrase
        self.lines.append(f"{(name := next(self.small_names))} = {phrase.text}")
        return Phrase(name)

    def _spell(self, step: Step, operands: Sequence[Phrase]) -> Phrase:
        if not step.template:
            return self.notation.spell(step.node, operands)
        text = step.template.format(*[operand.at_least(ATOM) for operand in operands], np=self.notation.numpy)
        return Phrase(text, ATOM if text.endswith(")") else PRODUCT)

    def _store(self, step: Step, operands: Sequence[Phrase]) -> Phrase:
        node, target = step.node, None
        arrays = [x for x in step.operands if isinstance(x, Node) and x.shape]
        dying = [
            home for x in arrays if (home := self.homes.get(x)) and home.holder is x and not home.reads_left
        ]
        dying = [home for home in dying if (home.holder.shape, home.holder.dtype) == (node.shape, node.dtype)]
        if _takes_out(node) and (not step.keeps_layout or (dying and len(set(arrays)) == 1)):
            target = self.temporaries.reuse(node, dying[0] if dying else None)
        if target is not None:
            self.lines.append(self.notation.into(target.name, node, operands))
        else:
            target, text = self.temporaries.allocate(node, len(self.lines)), self._spell(step, operands).text
            if not shapes.has_rank(
                node.shape
            ):  # at rank 0 NumPy returns a scalar, which cannot be written to
                text = self.notation.call("asarray", text).text
            self.lines.append(f"{target.name} = {text}")
        target.reads_left, self.homes[node] = step.uses, target
        return Phrase(target.name)

    def _results(self, outputs: Sequence[Node]) -> str:
        """Each output, copied unless its memory is new and no other output's."""
        texts, taken = [], set[Node]()
        for output in outputs:
            owner, writable = output, True
            while _is_view(owner):
                writable &= not owner.op.startswith("broadcast")
                owner = owner.args[0]
            is_new = bool(owner.args) or not owner.shape
            phrase = self.phrases[output]
            texts.append(
                phrase.text
                if writable and is_new and owner not in taken
                else f"{phrase.at_least(ATOM)}.copy()"
            )
            taken.add(owner)
        return (
            ", ".join(texts)
            if len(texts) > 1
            else tuple_text(texts)
            if self.program.returns_tuple
            else texts[0]
        )

    def _used_inputs(self) -> dict[str, Spec]:
        used = {step.node.name for step in self.steps if step.node.op == "input"}
        return {name: spec for name, spec in self.program.inputs.items() if name in used}

    def _conversions(self) -> list[str]:
        """The lines that give arguments their declared types, which writing in place relies on."""
        notation, groups, unshaped = self.notation, defaultdict(list), []
        for name, spec in self._used_inputs().items():
            dtype = notation.dtype(spec.dtype)
            groups[notation.call("asarray", "{}", dtype).text if spec.shape else dtype + "({})"].append(name)
            unshaped += [name] * (spec.shape == shapes.UNKNOWN)
        lines = []
        for form, names in groups.items():
            listed = ", ".join(names)
            many = f"[{form.format('arg')} for arg in ({listed})]"
            lines.append(f"{listed} = {many if len(names) > 1 else form.format(listed)}")
        if len(unshaped) > 1 and all(
            step.node.operator.kind in ("leaf", "elementwise") for step in self.steps
        ):
            lines.append(f"{', '.join(unshaped)} = {notation.call('broadcast_arrays', *unshaped).text}")
        return lines

    def _statements(self) -> list[str]:
        deletions, lines = self.temporaries.deletions(), []
        for k, line in enumerate(self.lines):
            if k in deletions:
                lines.append(f"del {', '.join(deletions[k])}")
            lines.append(line)
        return [*lines, f"return {self.returned}"]

    def _block_loop(self, helper: str) -> list[str]:
        notation, outputs = self.notation, self.program.outputs
        shape, start, rows = outputs[0].shape, notation.unused("start"), notation.unused("rows")
        names = dict(zip(fresh_names("out", self.program.inputs), outputs, strict=False))
        comma = "," * (self.program.returns_tuple and len(outputs) == 1)
        sliced = [x + f"[{rows}]" * spans_rows(spec.shape, shape) for x, spec in self._used_inputs().items()]
        return [
            *[
                f"{x} = {notation.call('empty', str(shape), notation.dtype(node.dtype)).text}"
                for x, node in names.items()
            ],
            f"{start} = 0",
            f"while {start} < {shape[0]}:  # in blocks that fit the cache",
            f"    {rows} = {notation.numpy}.s_[{start} : {start} + {self.block_rows}]",
            f"    {', '.join(f'{x}[{rows}]' for x in names)}{comma} = {helper}({', '.join(sliced)})",
            f"    {start} = {rows}.stop",
            f"return {', '.join(names)}{comma}",
        ]

    def module(self, conditions: Iterable[str]) -> str:
        notation = self.notation
        imports = [f"import numpy as {notation.numpy}"]
        if notation.needs_scipy:
            alias = f" as {notation.special}" * (notation.special != "special")
            imports.append(f"from scipy import special{alias}")
        notes = [f"{name}: {_described(spec)}" for name, spec in self.program.inputs.items()]
        notes += [f"assumes {condition}" for condition in conditions]
        opening = [f"# {line}" for note in notes for line in note.replace("\0", "").splitlines()]
        opening += self._conversions()
        parts = ["\n\n".join("\n".join(lines) for lines in (imports, self.constants) if lines)]
        if self.block_rows is None:
            parts.append(_function("simplified", self.program.inputs, opening + self._statements()))
        else:
            helper = notation.unused("_block")
            parts.append(_function("simplified", self.program.inputs, opening + self._block_loop(helper)))
            parts.append(_function(helper, self._used_inputs(), self._statements()))
        return "\n\n\n".join(parts) + "\n"


@functools.lru_cache(maxsize=1024)
def _described(spec: Spec) -> str:
    return str(spec)


def _function(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return "\n    ".join([f"def {name}({', '.join(parameters)}):", *body])
