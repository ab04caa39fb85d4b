"""What the user gave to simplify, kept so that it can be read again for other shapes and dtypes."""

from __future__ import annotations

import dataclasses
import functools
import pickle
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from algsimp.ir.build import Weak
from algsimp.ir.errors import AlgsimpError, AlgsimpTypeError
from algsimp.ir.program import Program, Spec
from algsimp.pickling import Reduced, reduced_record
from algsimp.read.text.definitions import read_definitions
from algsimp.read.text.reader import read_text


@dataclass(frozen=True)
class Origin:
    source: Any
    """Text, a function over NumPy or SymPy expressions. None for a function that did not survive pickling."""
    constants: Mapping[str, Any] | None = None
    filename: str = ""
    released: bool = False
    """Text that 0.1.0 stored, which keeps the meaning that it had there."""
    definitions: tuple[str, ...] = ()
    """The `define` lines of the rules, whose functions the text may call."""

    def read(self, inputs: Mapping[str, Any] | None) -> Program:
        return self._read(inputs, self.constants)

    def read_again(self, inputs: Mapping[str, Spec], numbers: Mapping[str, Weak | int]) -> Program:
        """With every input declared. `numbers` stand for the inputs that are Python numbers."""
        if self.source is None:
            raise AlgsimpError(
                "only the declared shapes and dtypes will do, since the function could not be pickled"
            )
        arrays = {name: spec for name, spec in inputs.items() if name not in numbers}
        program = self._read(arrays, {**(self.constants or {}), **numbers})
        return dataclasses.replace(program, inputs=inputs)

    def _read(self, inputs: Mapping[str, Any] | None, constants: Mapping[str, Any] | None) -> Program:
        if isinstance(self.source, str):
            defined = read_definitions(self.definitions)
            return read_text(
                self.source, inputs, constants, self.filename, released=self.released, defined=defined
            )
        if self.is_sympy:
            from algsimp.read.sympy.reader import read_sympy

            return read_sympy(self.source, inputs, constants)
        if callable(self.source):
            from algsimp.read.trace.reader import trace

            return trace(self.source, inputs, constants)
        raise AlgsimpTypeError(
            f"expected program text, a function or SymPy expressions, not {type(self.source).__name__}"
        )

    @functools.cached_property
    def matrix_shape(self) -> tuple[int, ...] | None:
        """A SymPy matrix reads as the tuple of its entries."""
        is_matrix = self.is_sympy and hasattr(self.source, "tolist")
        return tuple(map(int, self.source.shape)) if is_matrix else None

    @property
    def is_sympy(self) -> bool:
        if (sympy := sys.modules.get("sympy")) is None:
            return False
        items = self.source if isinstance(self.source, list | tuple) else [self.source]
        return any(isinstance(item, sympy.Basic | sympy.MatrixBase | sympy.NDimArray) for item in items)

    def __reduce__(self) -> Reduced:
        try:
            pickle.dumps(self.source)
        except (pickle.PicklingError, AttributeError, TypeError):
            return reduced_record(Origin(None))
        return reduced_record(self)
