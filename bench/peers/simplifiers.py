"""The peers that simplify: SymPy, SymEngine and PyTensor."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from bench.cases import NUMPY, Case, Function, as_tuple
from bench.counter import elementwise_work

_SYMPY_NAMES = "pi sqrt exp log sin cos tan asin acos atan atan2 sinh cosh tanh erf erfc floor sign"
_SYMPY = {name: getattr(sympy, name) for name in _SYMPY_NAMES.split()} | {
    **{f"arc{name}": getattr(sympy, f"a{name}") for name in ("sin", "cos", "tan", "tan2")},
    "abs": sympy.Abs,
    "square": lambda x: x**2,
}


class Symbolic:
    """A case in SymPy. What SymPy lacks, such as a reduction, is an undefined function that NumPy runs."""

    def __init__(self, case: Case) -> None:
        self.symbols = [
            sympy.Symbol(name, **{"positive" if spec.range and spec.range[0] > 0 else "real": True})
            for name, spec in case.inputs.items()
        ]
        self._undefined: dict[str, Function] = {}
        opaque = {name: functools.partial(self._opaque, name) for name in NUMPY if callable(NUMPY[name])}
        self.outputs = list(map(sympy.sympify, as_tuple(case.function(opaque | _SYMPY)(*self.symbols))))

    def _opaque(self, name: str, *operands: sympy.Expr, **options: object) -> sympy.Expr:
        label = f"{name}_{str(options).encode().hex()}"
        self._undefined[label] = functools.partial(NUMPY[name], **options)
        return sympy.Function(label, real=True)(*operands)

    def lambdified(self, answer: Any = None) -> Function:
        """The outputs as a NumPy function, after SymPy's `cse`.

        `answer` replaces that step. It is another tool's shared parts, and the outputs in terms of them.
        """
        cse: Any = True
        if answer:
            by_name = {sympy.Symbol(symbol.name): symbol for symbol in self.symbols}  # SymEngine's lack signs
            shared = [(sympy.sympify(name), sympy.sympify(x).xreplace(by_name)) for name, x in answer[0]]
            outputs = [sympy.sympify(x).xreplace(by_name) for x in answer[1]]
            cse = lambda _: (shared, outputs)  # noqa: E731
        modules = [self._undefined, "scipy", "numpy"]
        return sympy.lambdify(self.symbols, self.outputs, modules, cse=cse, docstring_limit=0)


def symengine_cse(outputs: Sequence[sympy.Expr]) -> Function:
    import symengine

    return functools.partial(symengine.cse, list(map(symengine.sympify, outputs)))


class PyTensorGraph:
    """A case in PyTensor, with static shapes. Fusion and BLAS are left out: they change no arithmetic."""

    _NAMES = {"true_div": "divide", "pow": "power", "sigmoid": "expit", "softplus": "logaddexp"}  # noqa: RUF012
    _NAMES |= {"log1mexp": "logaddexp", "second": "positive", "mod": "remainder", "identity": "positive"}

    def __init__(self, case: Case) -> None:
        import pytensor
        import pytensor.tensor as pt

        self._flags = functools.partial(
            pytensor.config.change_flags, floatX=case.float_type.__name__, cxx="", mode="FAST_COMPILE"
        )
        self._inputs = [pt.tensor(name, dtype=x.dtype.name, shape=x.shape) for name, x in case.inputs.items()]
        names = vars(pt) | {"hypot": lambda x, y: pt.sqrt(x * x + y * y)}
        names |= {name: getattr(pt, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "atan2")}
        with self._flags():
            self._outputs = list(map(pt.as_tensor, as_tuple(case.folded().function(names)(*self._inputs))))

    def rewritten(self) -> Any:
        from pytensor.graph import FunctionGraph, rewrite_graph

        graph = FunctionGraph(self._inputs, self._outputs, clone=True)
        with self._flags():
            return rewrite_graph(graph, include=("canonicalize", "stabilize", "specialize", "merge"))

    @classmethod
    def run(cls, graph: Any, arrays: Sequence[Any]) -> tuple[list[Any], int]:
        """The outputs of a rewritten graph, and its work."""
        values, total = dict(zip(graph.inputs, map(np.asarray, arrays), strict=True)), 0
        values |= {x: x.data for x in graph.variables if hasattr(x, "data")}
        for node in graph.toposort():
            operands = [values[x] for x in node.inputs]
            cells: list[list[Any]] = [[None] for _ in node.outputs]
            node.op.perform(node, operands, cells)
            values.update(zip(node.outputs, (cell[0] for cell in cells), strict=True))
            total += cls._work(node.op, operands, cells[0][0])
        return [values[x] for x in graph.outputs], max(total, 1)

    @classmethod
    def _work(cls, op: Any, operands: list[Any], result: Any) -> int:
        from pytensor.tensor.elemwise import CAReduce, Elemwise

        if isinstance(op, CAReduce):
            return np.size(operands[0])
        if not isinstance(op, Elemwise):
            name = type(op).__name__
            if name in ("Softmax", "LogSoftmax"):
                return 3 * np.size(result) + elementwise_work("exp", (), result)
            return np.size(result) * operands[0].shape[-1] if "Dot" in name else 0
        name = str(op.scalar_op).lower()
        if name not in ("add", "mul"):
            return elementwise_work(cls._NAMES.get(name, name), [np.squeeze(x) for x in operands], result)
        return np.size(result) * (len(operands) - 1)
