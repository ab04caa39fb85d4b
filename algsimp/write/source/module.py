"""A program as a stand-alone NumPy module."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from algsimp.analysis.facts import FactTable
from algsimp.contract.conditions import REGROUPED
from algsimp.ir.notation import fresh_names
from algsimp.ir.printer import outputs_text
from algsimp.ir.program import Program
from algsimp.ir.spelling.wording import Wording
from algsimp.write.readable.names import carried
from algsimp.write.source import arguments
from algsimp.write.source.blocks import rows_per_block, spans_rows
from algsimp.write.source.body import Body
from algsimp.write.source.broadcasts import buffer_size
from algsimp.write.source.notation import NumPyNotation
from algsimp.write.source.schedule import quickened, schedule
from algsimp.write.source.temporaries import nbytes


def numpy_source(
    program: Program,
    conditions: Iterable[str] = (),
    *,
    exact: bool = False,
    original: Program | None = None,
    wording: Wording | None = None,
) -> str:
    """A module that defines `simplified`.

    Args:
        exact: Give the reference interpreter's bits.
        original: What `program` was simplified from. Each input that either reads is checked.
        wording: The author's names.
    """
    return _Module(program, tuple(conditions), exact, original or program, wording or Wording()).text()


def peak_memory(program: Program, *, exact: bool = False) -> int:
    """The most bytes that the module's arrays take at once, outputs included."""
    module = _Module(program, (), exact, program, Wording())
    peak = module.body.temporaries.peak_bytes()
    if module.block_rows is None:
        return peak
    whole = sum(map(nbytes, program.outputs))
    return whole + peak * module.block_rows // int(program.outputs[0].shape[0])


class _Module:
    """Plans the source for one program, and lays it out."""

    def __init__(
        self, program: Program, conditions: tuple[str, ...], exact: bool, original: Program, wording: Wording
    ) -> None:
        self._program, self._conditions = program, conditions
        outputs = program.outputs if exact else quickened(program)
        wording = dataclasses.replace(carried(wording, outputs, program.inputs), numpy_prefix="")
        self._notation = NumPyNotation(program.with_outputs(outputs), wording)
        steps = schedule(outputs, self._notation, exact=exact)
        nodes, self._written = [step.node for step in steps], original.nodes()
        is_regrouped = any(condition.startswith(REGROUPED) for condition in conditions)
        watched = (
            arguments.regrouped_scalars(nodes, set(self._written), FactTable(program.inputs))
            if is_regrouped
            else ()
        )
        self._buffer_size = None if exact else buffer_size(steps)
        self.block_rows = None if exact else rows_per_block(steps, outputs)
        names = fresh_names("out", self._notation.taken)
        self._destinations = dict(zip(outputs, names, strict=False)) if self.block_rows else {}
        self.body = Body(steps, outputs, self._notation, watched, self._destinations)

    def text(self) -> str:
        notation, program = self._notation, self._program
        nodes = [*self._written, *program.nodes()]
        read = {node.name for node in nodes if node.op == "input"}
        read |= {
            program.extent_source(dim)[0]
            for node in nodes
            for dim in node.attr("shape", ())
            if isinstance(dim, str)
        }
        check, helpers = notation.unused("_checked"), []
        opening = [
            f"# assumes {line}" for text in self._conditions for line in text.replace("\0", "").splitlines()
        ]
        opening += arguments.checks(notation, check, read, broadcasts=arguments.is_pointwise(nodes))
        if read:
            helpers.append(arguments.CHECK.format(name=check, np=notation.numpy))
        if self._buffer_size:
            setting = notation.call("setbufsize", str(self._buffer_size)).text
            opening.append(f"{setting}  # so that operands that broadcast are not copied")

        statements = notation.definitions()
        if self.body.watched_lines:
            refuse = notation.unused("_out_of_range")
            helpers.append(arguments.OUT_OF_RANGE.format(name=refuse))
            statements.append(f'with {notation.numpy}.errstate(over="call", under="call", call={refuse}):')
            statements += [f"    {line}" for line in self.body.watched_lines]
        statements += self.body.statements()

        if self.block_rows is None:
            functions = [
                _function(
                    "simplified", program.inputs, [*opening, *statements, self._return(self.body.results)]
                )
            ]
        else:
            block, passed = notation.unused("_block"), [name for name in program.inputs if name in read]
            functions = [
                _function("simplified", program.inputs, opening + self._block_loop(block, passed)),
                _function(block, [*passed, *self._destinations.values()], statements),
            ]
        if self._buffer_size:
            functions[0] = f"@{notation.numpy}.errstate()  # restores the buffer size\n{functions[0]}"
        imports = [
            line for _, line in sorted(notation.imports.items(), key=lambda item: ("scipy" in item[1], item))
        ]
        head = "\n\n".join("\n".join(lines) for lines in (imports, self.body.constants) if lines)
        return "\n\n\n".join([head, *functions, *helpers]) + "\n"

    def _return(self, texts: list[str]) -> str:
        is_bare_tuple = len(texts) > 1 and not self._program.output_names
        return f"return {', '.join(texts) if is_bare_tuple else outputs_text(self._program, texts)}"

    def _block_loop(self, block: str, passed: list[str]) -> list[str]:
        """The lines that allocate the outputs and call `block` on some rows at a time."""
        notation, inputs, outputs = self._notation, self._program.inputs, self._program.outputs
        shape, start, rows = outputs[0].shape, notation.unused("start"), notation.unused("rows")
        names = {name: node for node, name in self._destinations.items()}
        sliced = [x + f"[{rows}]" * spans_rows(inputs[x].shape, shape) for x in passed]
        sliced += [f"{name}[{rows}]" for name in names]
        return [
            *[
                f"{x} = {notation.call('empty', str(shape), notation.dtype(node.dtype)).text}"
                for x, node in names.items()
            ],
            f"{start} = 0",
            f"while {start} < {shape[0]}:  # in blocks that fit the cache",
            f"    {rows} = {notation.numpy}.s_[{start} : {start} + {self.block_rows}]",
            f"    {block}({', '.join(sliced)})",
            f"    {start} = {rows}.stop",
            self._return(list(names)),
        ]


def _function(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    return "\n".join([f"def {name}({', '.join(parameters)}):", *body]).replace("\n", "\n    ")
