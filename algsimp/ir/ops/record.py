"""The operator record: all that the other stages know of an operator, as data.

Each default claims nothing. An operator that sets no trait may round, overflow, hide a NaN and have poles
anywhere.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from algsimp.ir import shapes

Kind = Literal["leaf", "elementwise", "reduction", "contraction", "layout", "opaque"]
"""An opaque operator combines elements in a way that the record does not describe."""
Bounds = tuple[float, float]

REALS: Bounds = (-math.inf, math.inf)
NOT_NEGATIVE: Bounds = (0.0, math.inf)
UNIT: Bounds = (-1.0, 1.0)
EVEN, ODD = 1, -1
OPERAND_NAMES = ("x", "y", "z")
"""What `definition` and `expansion` call the operands."""


@dataclass(frozen=True, eq=False)
class Operator:
    """Traits describe real operands. For complex ones, only names, types, `linear_in` and
    `continuous` hold."""

    name: str
    """NumPy's or SciPy's name, which is also the name in program text."""
    evaluate: Callable[..., Any]
    """Takes the operands' values, then the node's attributes as keywords."""
    kind: Kind = "elementwise"

    # Operands and result
    arity: int = 1
    variadic: bool = False
    """It takes any number of operands, and `arity` is the least."""
    complex_only: bool = False
    """On a real operand it is written with other operators, so its node always has a complex one."""
    attributes: tuple[str, ...] = ()
    shape: Callable[..., shapes.Shape] | None = None
    """Takes the operands' shapes, then the attributes. None broadcasts."""
    returns: str = ""
    """The result's dtype: a name, "real" for the operand's real part, or "attribute" for the `dtype`
    attribute. Empty for that of the first operand that it selects from, or else of the first."""

    # Time per element, in additions
    cost: float = 1
    """In NumPy."""
    kernel_cost: float | None = None
    """In a fused float64 loop whose data is in cache. None where it is the same as `cost`."""

    # Algebra
    commutative: bool = False
    linear_in: tuple[int, ...] = ()
    """The operands in which it is linear while the others are fixed."""
    parity: int = 0
    """`EVEN` or `ODD`, for a unary function."""
    slope: int = 0
    """1 or -1 for a unary function that never falls, or never rises, over its whole domain."""
    smooth: bool = False
    """It has a derivative everywhere inside its domain, poles aside."""
    continuous: bool = False
    """Over complex numbers it has no branch cut or other jump, poles aside."""
    combiner: str = ""
    """For a reduction, the elementwise operator that joins two elements."""
    selects: tuple[int, ...] = ()
    """Each element of the result is an element of one of these operands; of any operand if variadic."""
    view: bool = False
    """NumPy's result may share memory with the first operand."""
    broadcasts: bool = False
    """It only repeats its first operand to fill a shape."""

    # Where it is defined
    domain: Bounds = REALS
    """It gives NaN where its first operand is outside these. An end is open if it is in `poles`."""
    poles: tuple[float, ...] = ()
    """Values of the first operand at which it is infinite."""
    divisor: int | None = None
    """The operand that must not be zero."""
    breaks: tuple[float, ...] = ()
    """For each operand, a value on whose two sides, or at which, it may be finite and not finite.

    It is finite throughout while the last operand stays above its break, and no other lies below its own.
    """
    singular: bool = True
    """Finite operands may meet a pole, a cut or a NaN that `domain`, `poles` and `divisor` leave out."""
    image: Bounds = REALS
    zeros: tuple[float, ...] | None = None
    """For a unary function, every value at which it is zero over the reals. None if they are not listed."""
    keeps_zero: bool = False
    """It is zero where all its operands are."""

    # Floating point
    step: bool = False
    """It jumps, or reads bits, so its operands must have NumPy's own bits."""
    exact: bool = False
    """Its result is never rounded."""
    rounds: bool = False
    """IEEE 754 does not fix its bits, so a kernel's form may differ from NumPy's."""
    keeps_nan: bool = False
    """A NaN in any operand gives NaN."""
    overflows: bool = True
    """Finite operands may give an infinity, away from any pole."""
    underflows: bool = True
    """Normal operands may give a true value too small to be a normal number, cancellation aside."""

    # In terms of other operators, as program text
    definition: str = ""
    """Equal over the reals. For algebra systems and arbitrary precision."""
    expansion: str = ""
    """Accurate in floats, special values included. For targets that lack the operator."""

    # Names elsewhere. Empty where the library has no operator of the same meaning.
    symbol: str = ""
    """The Python operator that spells it."""
    aliases: tuple[str, ...] = ()
    """Its other names in NumPy and SciPy."""
    special: str = ""
    """In `scipy.special`, if NumPy lacks it."""
    array_api: str = ""
    sympy: str = ""
    onnx: str = ""
    aten: tuple[str, ...] = ()
    """In `torch.ops.aten`, without the overload. The first is the one to write."""
    jax: str = ""
    """The name of the JAX primitive."""

    @property
    def ufunc(self) -> np.ufunc | None:
        """The ufunc whose promotion rules it follows."""
        function = scipy_special(self.special) if self.special else getattr(np, self.name, None)
        return function if isinstance(function, np.ufunc) and self.kind != "leaf" else None

    @property
    def rearranges(self) -> bool:
        """Whether it picks or reorders the elements of its one operand, as its attributes say."""
        return self.kind == "layout" and self.view and not self.broadcasts

    @property
    def is_call(self) -> bool:
        """Whether it is an opaque call of a library's function."""
        return "function" in self.attributes

    @property
    def path(self) -> str:
        """The dotted name of the function that computes it, for an operator that Python spells as a call."""
        if self.special:
            return f"scipy.special.{self.special}"
        return f"numpy.{self.name}" if hasattr(np, self.name) else f"numpy.linalg.{self.name}"

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def scipy_special(name: str) -> Any:
    """A function of `scipy.special`, which is slow to import and which most programs do without."""
    return getattr(importlib.import_module("scipy.special"), name)


Traits = dict[str, Any]

REGULAR: Traits = {"singular": False, "keeps_nan": True}
"""Every pole and domain edge is listed, and NaN passes through."""
IN_RANGE: Traits = {"overflows": False, "underflows": False}
EXACT: Traits = {"exact": True, **IN_RANGE}
THROUGH_ZERO: Traits = {"zeros": (0.0,), "keeps_zero": True}
"""A unary function that is zero at zero and nowhere else."""


def named(name: str) -> Traits:
    """The names of an operator that the array API, ATen and JAX all spell alike."""
    return {"array_api": name, "aten": (name,), "jax": name}


def ufunc(name: str, *groups: Traits, **traits: Any) -> Operator:
    """The record of a NumPy ufunc."""
    function = getattr(np, name)
    return record(name, function, {"arity": function.nin}, *groups, **traits)


def record(name: str, evaluate: Callable[..., Any], *groups: Traits, **traits: Any) -> Operator:
    """A record from groups of traits. Later groups override earlier ones; keywords come last."""
    merged = {key: value for group in (*groups, traits) for key, value in group.items()}
    return Operator(name, evaluate, **merged)
