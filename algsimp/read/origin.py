"""What the user gave to simplify, kept so that it can be read again for other shapes and dtypes."""

from __future__ import annotations

import dataclasses
import functools
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.node import walk
from algsimp.ir.packing import Packing
from algsimp.ir.program import Program, Spec
from algsimp.ir.scalars import AS_ARRAY, is_infix
from algsimp.ir.spelling.numerals import literals_of
from algsimp.ir.spelling.wording import Wording
from algsimp.pickling import Reduced, reduced_record
from algsimp.read.inputs import Named
from algsimp.read.numpy.products import is_copy, lower_calls
from algsimp.read.text.definitions import read_definitions
from algsimp.read.text.reader import Reading, read_steps
from algsimp.read.text.transcript import wording_of

if TYPE_CHECKING:
    from algsimp.read.sympy.graph import Graph


@dataclass(frozen=True)
class Origin:
    """A program's source, with the constants and definitions that it is read with."""

    source: object
    """Text, a function over NumPy or SymPy expressions. None for a function that did not survive pickling."""
    constants: Named | None = None
    filename: str = ""
    released: bool = False
    """Text that 0.1.0 stored, which keeps the meaning that it had there."""
    definitions: tuple[str, ...] = ()
    """The `define` lines of the rules, whose functions the text may call."""

    def read(self, inputs: Named | None) -> Program:
        return self._read(inputs, self.constants)

    def read_again(self, inputs: Mapping[str, Spec], numbers: Mapping[str, Weak | int]) -> Program:
        """Reads it with every input declared. `numbers` stand for the inputs that are Python numbers."""
        if self.source is None:
            raise AlgsimpError(
                "only the declared shapes and dtypes will do, since the function could not be pickled"
            )
        arrays = {name: spec for name, spec in inputs.items() if name not in numbers}
        program = self._read(arrays, {**(self.constants or {}), **numbers})
        return dataclasses.replace(program, inputs=inputs)

    def _read(self, inputs: Named | None, constants: Named | None) -> Program:
        if isinstance(self.source, str):
            return self._reading(self.source, inputs, constants).program
        if self.is_sympy:
            from algsimp.read.sympy.reader import read_sympy

            return read_sympy(self.graph, inputs, constants)
        if callable(self.source):
            from algsimp.read.trace.reader import trace

            return trace(self.source, inputs, constants)
        raise AlgsimpTypeError(
            f"expected program text, a function or SymPy expressions, not {type(self.source).__name__}"
        )

    def _reading(self, text: str, inputs: Named | None, constants: Named | None) -> Reading:
        defined = read_definitions(self.definitions)
        return read_steps(text, inputs, constants, self.filename, released=self.released, defined=defined)

    def read_with_wording(self, inputs: Named | None) -> tuple[Program, Wording | Reading | None]:
        """The program, and what `wording` needs: a function's wording, or the steps of a text."""
        if isinstance(self.source, str):
            reading = self._reading(self.source, inputs, self.constants)
            return reading.program, reading
        if self.is_sympy or not callable(self.source):
            return self.read(inputs), None
        from algsimp.read.trace.reader import trace
        from algsimp.read.trace.transcript import Transcriber

        transcriber = Transcriber(self.source)
        program = trace(self.source, inputs, self.constants, transcriber)
        return program, transcriber.wording(program)

    def wording(
        self, program: Program, noted: Wording | Reading | None = None, *, with_forms: bool = True
    ) -> Wording:
        """How the author wrote `program`, which was read from here."""
        found = noted if isinstance(noted, Wording) else Wording()
        if isinstance(self.source, str) and not self.released:
            reading = (
                noted
                if isinstance(noted, Reading)
                else self._reading(self.source, program.inputs, self.constants)
            )
            found = wording_of(reading, with_forms=with_forms)
        return dataclasses.replace(_as_lowered(found, program), divisors=literals_of(program.nodes()))

    @functools.cached_property
    def packing(self) -> Packing | None:
        """How entries make up the results, where a SymPy matrix was read as the tuple of its entries."""
        return self.graph.packing if self.is_sympy and self.graph.packing.has_matrices else None

    @functools.cached_property
    def graph(self) -> Graph:
        """The subexpressions of a SymPy source."""
        from algsimp.read.sympy.graph import Graph

        return Graph(self.source, self.constants)

    @functools.cached_property
    def is_sympy(self) -> bool:
        """Whether the source is a SymPy object, or holds one in its dict, lists or tuples."""
        if (sympy := sys.modules.get("sympy")) is None:
            return False
        pending = list(self.source.values()) if isinstance(self.source, Mapping) else [self.source]
        while pending:
            if isinstance(item := pending.pop(), sympy.Basic | sympy.MatrixBase | sympy.NDimArray):
                return True
            pending += item if isinstance(item, list | tuple) else ()
        return False

    def __reduce__(self) -> Reduced:
        try:
            pickle.dumps(self.source)
        except (pickle.PicklingError, AttributeError, TypeError):
            return reduced_record(Origin(None))
        return reduced_record(self)


def _as_lowered(wording: Wording, program: Program) -> Wording:
    """The wording for a program that may lack the author's copies, and have ufuncs for operators on scalars.

    An operator on `asarray(x)` loses its wording, which would mean something else on `x`.
    """
    written = walk(wording.nodes())
    lowered = {x for x in written if is_infix(x) or (is_copy(x) and x.attr("function") != AS_ARRAY)}
    lowered.difference_update(program.nodes())
    return wording.mapped(functools.partial(lower_calls, kept=set(written) - lowered)) if lowered else wording
