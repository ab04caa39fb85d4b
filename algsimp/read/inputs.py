"""What a user says about a program's inputs and constants."""

from __future__ import annotations

import keyword
from collections.abc import Mapping
from typing import Any

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.build import Operand
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import variable
from algsimp.ir.program import Spec
from algsimp.read.numpy import operands

Named = Mapping[Any, object]
"""What a user gives for some inputs, keyed by name or by SymPy symbol. A mapping's key type is invariant."""


def as_spec(value: object) -> Spec:
    """The spec for a `Spec`, an example array or number, a shape or a dtype. An example sets no range."""
    if isinstance(value, Spec):
        return value
    if isinstance(value, tuple | list | None):
        return Spec(value)
    if isinstance(value, np.dtype | type) or (isinstance(value, str) and value in np.sctypeDict):
        return Spec(dtype=value)
    if isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__"):
        dtype = getattr(value, "dtype", None)  # a lazy array need not be computed
        return Spec(np.shape(value), dtype if isinstance(dtype, np.dtype) else np.asarray(value).dtype)
    if isinstance(value, bool | int | float | complex):
        return Spec((), type(value))
    raise AlgsimpError(
        f"expected a Spec, an example array, a shape or a dtype, not {operands.describe(value)}"
    )


def as_specs(inputs: Mapping[str, object] | None) -> dict[str, Spec]:
    specs = {}
    for name, value in _named(inputs, "inputs").items():
        try:
            specs[name] = as_spec(value)
        except AlgsimpError as error:
            raise AlgsimpError(f"input {name}: {error}") from None
    return specs


def declare(
    inputs: Mapping[str, object] | None, constants: Mapping[str, object] | None
) -> tuple[dict[str, Spec], dict[str, Operand]]:
    """The inputs that no constant binds, and the value of every name."""
    specs = as_specs(inputs)
    values: dict[str, Operand] = {}
    for name, value in _named(constants, "constants").items():
        try:
            values[name] = _bound(value, specs.pop(name, None))
        except AlgsimpError as error:
            raise AlgsimpError(f"constant {name}: {error}") from None
    return specs, values | {name: variable(name, spec.dtype, spec.shape) for name, spec in specs.items()}


def _named(values: object, what: str) -> Mapping[str, object]:
    if not isinstance(values, Mapping | None):
        raise AlgsimpError(f"{what} must be a dict keyed by name, not {operands.describe(values)}")
    for name in values or ():
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            raise AlgsimpError(f"{name!r} in {what} is not a Python name")
    return values or {}


def _bound(value: object, spec: Spec | None) -> Operand:
    """A constant's value. One that was also declared takes that dtype, and must have that shape."""
    if spec is None:
        return operands.operand(value)
    node = operands.array(value)
    if shapes.has_rank(spec.shape) and not (
        len(spec.shape) == len(node.shape)
        and all(isinstance(a, str) or a == b for a, b in zip(spec.shape, node.shape, strict=True))
    ):
        raise AlgsimpError(f"its shape is {shapes.describe(node.shape)}, but it was declared as {spec}")
    return (
        operands.array(node.value.astype(spec.dtype))
        if node.op == "constant"
        else build.cast(node, spec.dtype)
    )
