"""What `simplify` returns."""

from __future__ import annotations

import dataclasses
import textwrap
from typing import TYPE_CHECKING, Any

from algsimp import migration
from algsimp.answer import Answer
from algsimp.ir.defined import inlined
from algsimp.ir.errors import AlgsimpError, needs_extra, reworded
from algsimp.ir.printer import program_text
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.pickling import Reduced, reduced
from algsimp.read.origin import Origin
from algsimp.write import report
from algsimp.write.matrices import packed, stacked
from algsimp.write.source.module import numpy_source

if TYPE_CHECKING:
    from algsimp.calls.caller import Caller


class Result:
    """A simplified program: print it, write it out, or call it with arrays, by position or by name."""

    def __init__(self, answer: Answer, options: Options, origin: Origin, call_cost: Any = "kernel") -> None:
        if isinstance(answer, migration.ReleasedRecord):
            answer, options, origin = migration.result_parts(answer, options, origin)
        self.answer, self.options = answer, options
        self._origin, self._call_cost, self._matrix_shape = origin, call_cost, origin.matrix_shape
        self._caller: Caller | None = None

    @property
    def program(self) -> Program:
        return self._whole(self.answer.program)

    @property
    def original(self) -> Program:
        return self._whole(self.answer.original)

    def _whole(self, program: Program) -> Program:
        return program if self._matrix_shape is None else stacked(program, self._matrix_shape)

    @property
    def conditions(self) -> tuple[str, ...]:
        """What the text and the source assume. Calls assume nothing."""
        return self.answer.conditions

    @property
    def cost_before(self) -> float:
        return self.answer.cost_before

    @property
    def cost_after(self) -> float:
        return self.answer.cost_after

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Runs fused kernels, which are compiled on first use. Any shapes, dtypes and values will do."""
        caller = self._caller or self._first_caller()
        if named:
            args = caller.bind(args, named)
        try:
            outputs = caller.latest.fast(*args)
            if outputs is NotImplemented:
                outputs = caller(*args)
        except AlgsimpError:
            raise
        except (IndexError, ValueError) as error:  # NumPy's, where only the call shows an extent or a sign
            raise reworded(error, f"the program cannot run on these arguments: {error}") from error
        return outputs if self._matrix_shape is None else packed(outputs, self._matrix_shape)

    def _first_caller(self) -> Caller:
        from algsimp.calls.caller import Caller

        options = dataclasses.replace(self.options, cost=self._call_cost)
        self._caller = Caller(self._origin.read_again, self.answer.original, options)
        return self._caller

    def __str__(self) -> str:
        """Program text that `simplify` reads back."""
        return program_text(self._whole(self.answer.with_definitions or self.answer.program))

    def __repr__(self) -> str:
        return "\n".join([*(f"# assumes {condition}" for condition in self.conditions), str(self)])

    def source(self) -> str:
        """A stand-alone NumPy module that defines `simplified`."""
        return numpy_source(self.program, self.conditions, exact=self.options.mode == "exact")

    def explain(self, *, steps: bool = False) -> str:
        """The typed program before and after, what each costs, and how the search went.

        With `steps`, also the chain of rewrites from one to the other, for which the search runs again.
        """
        text = report.explanation(self.answer, self.options.mode)
        if not steps:
            return text
        from algsimp.research.derivation import derive

        return f"{text}\n\nSteps\n{textwrap.indent(str(derive(self)), '  ')}"

    def to_sympy(self) -> Any:
        """An expression, a list or a matrix, over the symbols that came in."""
        import sympy

        from algsimp.read.sympy.reader import named_symbols
        from algsimp.write.sympy_expressions import to_sympy

        program, source = self.answer.program, self._origin.source
        try:
            items = to_sympy(program.outputs, named_symbols(source) if self._origin.is_sympy else None)
        except RecursionError:
            raise AlgsimpError("the program nests too deeply for SymPy, whose expressions recurse") from None
        if isinstance(source, sympy.MatrixBase):
            return type(source)(*source.shape, items)
        if self._matrix_shape is not None:
            return type(source)(items, self._matrix_shape)
        return (tuple if isinstance(source, tuple) else list)(items) if program.returns_tuple else items[0]

    def _repr_latex_(self) -> str | None:
        """For notebooks, which show the text where this gives None."""
        from algsimp.write.sympy_expressions import fits_a_page, latex

        return latex(self.to_sympy(), self.conditions) if fits_a_page(self.answer.program.outputs) else None

    def to_onnx(self) -> Any:
        """The program as an `onnx.ModelProto`."""
        with needs_extra("onnx"):
            from algsimp.write.onnx.model import to_onnx

        return to_onnx(self.program)

    def __reduce__(self) -> Reduced:
        original = self.answer.original.with_outputs(inlined(self.answer.original.outputs))
        # A call searches again, and gets its own guard.
        answer = dataclasses.replace(self.answer, original=original, guard=None, with_definitions=None)
        return reduced(
            "Result", answer=answer, options=self.options, origin=self._origin, call_cost=self._call_cost
        )
