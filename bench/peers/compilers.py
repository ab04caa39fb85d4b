"""A case, made ready to call in each peer that runs array code. Conversions of the inputs are not timed."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from bench.cases import LINALG, NUMPY, Case, Function, define, names_in
from bench.measure import Call

Operand = np.ndarray | np.generic


def with_numpy(case: Case, arrays: Sequence[Operand]) -> Call:
    return functools.partial(case.function(), *arrays)


def with_numexpr(case: Case, arrays: Sequence[Operand]) -> Call:
    """One `evaluate` for each line and output. NumPy takes those that numexpr cannot, such as reductions."""
    import numexpr

    def evaluated(node: ast.expr) -> str:
        text = ast.unparse(node)
        if _called(node) <= numexpr.expressions.functions.keys() - {"sum", "prod", "min", "max"}:
            names = names_in(node) - _called(node)
            return f"_evaluate({text!r}, dict({', '.join(f'{name}={name}' for name in names)}))"
        return text

    *bindings, last = ast.parse(case.folded().program).body
    lines = [f"{ast.unparse(line.targets[0])} = {evaluated(line.value)}" for line in bindings]
    lines.append(", ".join(map(evaluated, getattr(last.value, "elts", [last.value]))))
    function = case.with_program("\n".join(lines)).function(NUMPY | {"_evaluate": numexpr.evaluate})
    return functools.partial(function, *arrays)


def with_numba(case: Case, arrays: Sequence[Operand], parallel: bool = False) -> Call:
    """One explicit loop nest over the outputs. Programs that are not elementwise do not compile."""
    import numba

    if _called(ast.parse(case.program)) & {"sum", "mean", "prod", "min", "max"}:
        raise NotImplementedError("a reduction")
    scalars = {"erf": math.erf, "erfc": math.erfc, "_literal": case.float_type, "abs": abs}
    scalars["where"] = numba.njit(lambda test, one, other: one if test else other)
    scalars["clip"] = numba.njit(lambda x, low, high: min(max(x, low), high))
    program = ast.unparse(_TypedLiterals().visit(ast.parse(case.folded().program)))
    element = numba.njit(case.with_program(program).function(NUMPY | scalars), error_model="numpy")

    shape, wanted = case.shape, case.function()(*arrays)
    axes = [f"_i{axis}" for axis in range(len(shape))]

    def item(name: str, extents: tuple[int, ...]) -> str:
        indices = [axes[k] if extents[k] > 1 else "0" for k in range(-len(extents), 0)]
        return f"{name}[{', '.join(indices)}]" if indices else name

    several = isinstance(wanted, tuple)
    outputs = {f"_o{k}": np.asarray(x) for k, x in enumerate(wanted if several else [wanted])}
    targets = ", ".join(item(name, x.shape) if x.ndim else f"{name}[()]" for name, x in outputs.items())
    operands = ", ".join(item(name, spec.shape) for name, spec in case.inputs.items())
    loops = [f"for {axis} in {'range' if k else '_prange'}({shape[k]}):" for k, axis in enumerate(axes)]
    lines = [
        f"def simplified({', '.join(case.inputs)}):",
        *(f" {name} = _np.empty({x.shape}, _np.{x.dtype})" for name, x in outputs.items()),
        *(" " * k + line for k, line in enumerate([*loops, f"{targets} = _element({operands})"], 1)),
        f" return {', '.join(outputs)}",
    ]
    function = define("\n".join(lines), {"_np": np, "_prange": numba.prange, "_element": element})
    return functools.partial(numba.njit(function, parallel=parallel), *arrays)


def jax_names() -> dict[str, Function]:
    """JAX's functions, by their names in program text."""
    import jax
    import jax.scipy.special

    return vars(jax.scipy.special) | vars(jax.numpy.linalg) | vars(jax.numpy) | {"sigmoid": jax.nn.sigmoid}


def with_jax(case: Case, arrays: Sequence[Operand]) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    function = jax.jit(case.folded().function(jax_names()))
    on_device = jax.block_until_ready([jax.device_put(array) for array in arrays])

    def call() -> object:
        result = function(*on_device)
        (result[-1] if type(result) is tuple else result).block_until_ready()
        return result

    return call


def torch_names() -> dict[str, Function]:
    """PyTorch's functions, by their names in program text."""
    import torch

    def bounded(function: Function, side: str) -> Function:
        """torch's `maximum` and `minimum` take no Python numbers."""

        def call(x: torch.Tensor | float, y: torch.Tensor | float) -> torch.Tensor:
            x, y = (x, y) if torch.is_tensor(x) else (y, x)
            return function(x, y) if torch.is_tensor(y) else torch.clamp(x, **{side: y})

        return call

    renamed = {"max": torch.amax, "min": torch.amin, "power": torch.pow}
    renamed |= {"maximum": bounded(torch.maximum, "min"), "minimum": bounded(torch.minimum, "max")}
    renamed |= {name: getattr(torch.linalg, name) for name in LINALG}
    return {name: value for name, value in vars(torch).items() if name in NUMPY} | renamed


def with_torch(case: Case, arrays: Sequence[Operand]) -> Call:
    import torch

    torch.compiler.reset()
    function = torch.compile(case.folded().function(torch_names()), dynamic=False, fullgraph=True)
    return functools.partial(function, *(torch.from_numpy(np.asarray(array)) for array in arrays))


PEERS: dict[str, Callable[[Case, Sequence[Operand]], Call]] = {
    "NumPy": with_numpy,
    "numexpr": with_numexpr,
    "Numba": with_numba,
    "Numba, parallel": functools.partial(with_numba, parallel=True),
    "jax.jit": with_jax,
    "torch.compile": with_torch,
}


def _called(tree: ast.AST) -> set[str]:
    return {ast.unparse(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}


class _TypedLiterals(ast.NodeTransformer):
    """Numba would widen float32 to float64 at each literal. Whole exponents stay integers, for speed."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if isinstance(node.op, ast.Pow) and ast.unparse(node.right).lstrip("-").isdigit():
            return ast.BinOp(self.visit(node.left), node.op, node.right)
        return self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Call(ast.Name("_literal"), [node], [])
