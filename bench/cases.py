"""A workload: program text, declared inputs, and what NumPy makes of them."""

from __future__ import annotations

import ast
import dataclasses
import functools
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.special

import algsimp
from algsimp import Spec
from algsimp.cli.simplify import declarations
from algsimp.ir.node import NOT_ELEMENTWISE, Array, Node, has_any
from algsimp.ir.program import Program

Function = Callable[..., Any]
_TOLERANCE_ULPS = 1000
"""Loose enough for any peer's regrouping: the check is there to catch a wrong formula."""
_TIMES_NUMPY_ERROR = 32
"""Where NumPy is itself inaccurate, a result may be this much further from the truth, as in the contract."""


def _softmax(x: Array, axis: int | None = None) -> Array:
    """In NumPy's own operations, so that its work is counted."""
    exponentials = np.exp(x - np.max(x, axis, keepdims=True))
    return exponentials / np.sum(exponentials, axis, keepdims=True)


LINALG = ("inv", "norm", "solve")
NUMPY: dict[str, Any] = {
    **{name: getattr(module, name) for module in (scipy.special, np) for name in module.__all__},
    **{name: getattr(np.linalg, name) for name in LINALG},
    "np": np,
    "softmax": _softmax,
    "sigmoid": scipy.special.expit,
    "keep": lambda x: x,
}


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    program: str
    inputs: Mapping[str, Spec]
    view: Function = np.asarray
    """Gives each sampled array another memory layout."""

    @property
    def family(self) -> str:
        return self.name.partition("/")[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the inputs broadcast together."""
        return np.broadcast_shapes(*(spec.shape for spec in self.inputs.values()))

    @property
    def float_type(self) -> type:
        return np.float64 if any(spec.dtype == "float64" for spec in self.inputs.values()) else np.float32

    @property
    def written(self) -> Program:
        return self.simplify(rules="none").original

    @property
    def operations(self) -> list[Node]:
        """As written, with each repeated one once."""
        return [node for node in self.written.nodes() if node.args]

    @property
    def is_elementwise(self) -> bool:
        """Whether it has no reduction, product or index, so that its inputs can take any one shape."""
        return not has_any(self.written.outputs, NOT_ELEMENTWISE)

    def sample(self) -> list[Array | np.generic]:
        """Seeded uniform draws from each input's range."""
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        draws = [
            np.asarray(random.uniform(*(spec.range or (-3, 3)), spec.shape)).astype(spec.dtype)
            for spec in self.inputs.values()
        ]
        return [self.view(array) if array.ndim else array[()] for array in draws]

    def function(self, namespace: Mapping[str, Any] = NUMPY) -> Function:
        """The program as a new Python function over the library that `namespace` holds."""
        *bindings, result = ast.parse(self.program.strip()).body  # a long result spans several lines
        lines = [f"def simplified({', '.join(self.inputs)}):", *map(ast.unparse, bindings)]
        lines.append(f"return {ast.unparse(result)}")
        return define("\n    ".join(lines), namespace)

    def simplify(self, **options: Any) -> algsimp.Result:
        return algsimp.simplify(self.program, self.inputs, **options)

    def with_program(self, program: str) -> Case:
        return dataclasses.replace(self, program=program)

    def with_specs(self, change: Callable[[Spec], Spec]) -> Case:
        return dataclasses.replace(self, inputs={name: change(spec) for name, spec in self.inputs.items()})

    def folded(self) -> Case:
        """With constant expressions such as `pi` and `sqrt(2)` as Python floats, which every peer takes."""
        tree = ast.parse(self.program.strip())
        variables = {*self.inputs, *(ast.unparse(line.targets[0]) for line in tree.body[:-1])}

        class Folder(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                if isinstance(node, ast.Call | ast.Name) and variables.isdisjoint(names_in(node)):
                    value = eval(ast.unparse(node), dict(NUMPY))
                    if isinstance(value, float):
                        return ast.parse(repr(float(value)), mode="eval").body
                return self.generic_visit(node)

        return self.with_program(ast.unparse(Folder().visit(tree)))

    def without_ranges(self) -> Case:
        return self.with_specs(lambda spec: Spec(spec.shape, spec.dtype))

    def reshaped(self, *shape: int) -> Case:
        """With every input that is not a scalar in this shape."""
        return self.with_specs(lambda spec: Spec(shape if spec.shape else (), spec.dtype, spec.range))


def names_in(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def define(source: str, namespace: Mapping[str, Any] | None = None) -> Function:
    """Runs source that defines a function called `simplified`, and returns that function."""
    scope = dict(namespace or {})
    exec(source, scope)
    return scope["simplified"]


def declared(name: str, program: str, *inputs: str) -> Case:
    """A case whose inputs are declared as on the command line."""
    return Case(name, program, declarations(list(inputs)))


def spread(cases: Sequence[Case], count: int) -> Sequence[Case]:
    """At most `count` of the cases, evenly spaced from the first."""
    return cases[:: max(1, len(cases) // count)][:count]


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


class Reference:
    """Judges results against NumPy running the program as written."""

    def __init__(self, case: Case, arrays: Sequence[Array | np.generic]) -> None:
        self._case, self._arrays = case, arrays
        self._wanted = as_tuple(case.function()(*arrays))
        self._tolerance = _TOLERANCE_ULPS * np.finfo(case.float_type).eps

    def accepts(self, result: object) -> bool:
        outputs = [np.asarray(output) for output in as_tuple(result)]
        return len(outputs) == len(self._wanted) and all(
            self._close(got, want, 0) or self._close(got, self._precise[k], abs(want - self._precise[k]))
            for k, (got, want) in enumerate(zip(outputs, self._wanted, strict=True))
        )

    def _close(self, got: Array, want: Array, numpy_error: Array | float) -> bool:
        typical = np.nan_to_num(np.abs(want), posinf=0).mean()
        slack = self._tolerance * typical + _TIMES_NUMPY_ERROR * np.nan_to_num(numpy_error, posinf=0).max()
        return bool(np.allclose(got, want, self._tolerance, float(slack), equal_nan=True))

    @functools.cached_property
    def _precise(self) -> tuple[Any, ...]:
        """In long double, for formulas on which NumPy is itself inaccurate. SciPy has no such loops."""
        special = {name: _in_double(NUMPY[name]) for name in ("erf", "erfc")}
        wide = [array.astype(np.longdouble) if array.dtype.kind == "f" else array for array in self._arrays]
        return as_tuple(self._case.function(NUMPY | special)(*wide))


def _in_double(function: Function) -> Function:
    return lambda x: function(np.float64(x))
