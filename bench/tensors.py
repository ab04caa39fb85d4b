"""Times tensor programs beside NumPy, opt_einsum, JAX and torch.compile, and checks their prices."""

from __future__ import annotations

import argparse
import ast
import functools
import statistics
import sys
import time
from collections.abc import Sequence
from types import ModuleType

import numpy as np

import algsimp
from algsimp.ir.node import Array
from algsimp.rewrite.tensor.timing import TimeModel
from bench import measure
from bench.cases import LINALG, NUMPY, Case, Function, Reference, define
from bench.measure import Call, Row, Seconds
from bench.tables import Table
from bench.workloads import add_case_options, chosen_cases

_SLOWER = 0.9
"""Below this share of NumPy's speed, a contender counts as slower."""


def _prefixed(case: Case) -> Case:
    """The case as a user writes it, with `np.` before each function."""
    tree = ast.parse(case.program.strip())
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            node.func.id = f"np.{'linalg.' * (node.func.id in LINALG)}{node.func.id}"
    return case.with_program(ast.unparse(tree))


def _with_prefixes(case: Case, library: ModuleType) -> Function:
    return _prefixed(case).function({"np": library, "__name__": "user"})


def _opt_einsum(case: Case, arrays: Sequence[Array]) -> Call:
    """The program with each `einsum` and each chain of `@` left to opt_einsum, which plans them once."""
    import opt_einsum

    planned = functools.cache(opt_einsum.contract_expression)

    def einsum(subscripts: str, *operands: Array) -> object:
        return planned(subscripts, *(x.shape for x in operands))(*operands)

    def chain(*links: Array) -> object:
        if len(links) < 3 or max(x.ndim for x in links) > 2 or any(x.ndim < 2 for x in links[1:-1]):
            return functools.reduce(np.matmul, links)
        sources = [opt_einsum.get_symbol(k) + opt_einsum.get_symbol(k + 1) for k in range(len(links))]
        sources[0], sources[-1] = sources[0][-links[0].ndim :], sources[-1][: links[-1].ndim]
        return einsum(",".join(sources), *links)

    class Chains(ast.NodeTransformer):
        def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
            self.generic_visit(node)
            if not isinstance(node.op, ast.MatMult):
                return node
            sides = [
                x.args if isinstance(x, ast.Call) and ast.unparse(x.func) == "chain" else [x]
                for x in (node.left, node.right)
            ]
            return ast.Call(ast.Name("chain"), [*sides[0], *sides[1]], [])

    text = ast.unparse(Chains().visit(ast.parse(case.program.strip())))
    return functools.partial(
        case.with_program(text).function(NUMPY | {"einsum": einsum, "chain": chain}), *arrays
    )


def _jax(case: Case, arrays: Sequence[Array]) -> Call:
    import jax

    jax.config.update("jax_enable_x64", True)
    function, placed = jax.jit(_with_prefixes(case, jax.numpy)), list(map(jax.device_put, arrays))
    return lambda: jax.block_until_ready(function(*placed))


def _torch(case: Case, arrays: Sequence[Array]) -> Call:
    """The program under `torch.compile`, which reads NumPy code itself."""
    import torch

    torch.compiler.reset()
    return functools.partial(torch.compile(_with_prefixes(case, np), dynamic=False), *arrays)


PEERS = {"opt_einsum": _opt_einsum, "jax": _jax, "torch": _torch}


def _row(case: Case, peers: Sequence[str]) -> Row:
    arrays = case.sample()
    start = time.process_time()
    result = case.simplify()
    searched = Seconds(time.process_time() - start)
    written = _with_prefixes(case, np)
    reference = Reference(_prefixed(case), arrays)
    ours = {"source": define(result.source()), "jit": algsimp.jit(_with_prefixes(case, np))}
    calls: dict[str, Call] = {
        name: functools.partial(f, *arrays) for name, f in {"numpy": written, **ours}.items()
    }
    for name in ours:
        measure.verify(reference, calls[name](), f"{case.name}: {name}")
    for name in peers:
        call = measure.attempt(f"{case.name}: {name}", functools.partial(PEERS[name], case, arrays))
        if call and measure.attempt(f"{case.name}: {name}", call) is not None:
            calls[name] = call
    timing = TimeModel("numpy", {})
    before, after = (
        Seconds(1e-9 * timing.total(x.outputs)) for x in (result.answer.original, result.program)
    )
    return {
        "case": case.name,
        **measure.race(calls, pause=0),
        "priced before": before,
        "priced after": after,
        "search": searched,
    }


def _prices(rows: Sequence[Row]) -> Row:
    misses = measure.ratios(rows, "numpy", "priced before") + measure.ratios(rows, "source", "priced after")
    errors = sorted(max(miss, 1 / miss) for miss in misses)
    return {
        "programs": len(misses),
        "time over price": statistics.geometric_mean(misses),
        "median error, x": statistics.median(errors),
        "90th percentile, x": errors[len(errors) * 9 // 10],
        "largest, x": errors[-1],
        "median search": measure.median_time(rows, "search"),
    }


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.tensors", description=__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="by default, all")
    add_case_options(parser)
    options = parser.parse_args()
    cases = chosen_cases(parser, options, options.suite.tensor_programs)

    measure.keep_freed_memory()
    rows = [_row(case, options.peers) for case in measure.each(cases)]
    summary = [
        {
            "contender": name,
            "cases": len(ratios := measure.ratios(rows, "numpy", name)),
            "speed over NumPy": measure.gain(rows, "numpy", name),
            "slower": sum(ratio < _SLOWER for ratio in ratios),
        }
        for name in ("jit", "source", *options.peers)
    ]
    print(
        Table("Time a call", rows),
        Table("Geometric means", summary),
        Table("Prices", [_prices(rows)]),
        sep="\n",
    )
    for fault in measure.faults:
        print(f"differs from NumPy: {fault}", file=sys.stderr)
    return int(bool(measure.faults))


if __name__ == "__main__":
    sys.exit(main())
