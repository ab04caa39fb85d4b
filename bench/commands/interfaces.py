"""Each way in, beside what a user would pick instead."""

from __future__ import annotations

import ast
import functools
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import sympy

import algsimp
from algsimp.ir.node import Array
from bench.cases import Case, Function, Reference, names_in
from bench.measure import Call, Row, race, timed, verify
from bench.peers.simplifiers import PyTensorGraph, Symbolic
from bench.programs.suite import Suite
from bench.tables import Table

_SIZES = (100, 1_000_000)
_MANY_CALLS = 100
"""Enough to include the compiler, which a stand-in's first calls put off."""
_SETTLING_CALLS = 12
"""At the largest size, these pay for the search too."""


def interfaces(cases: Sequence[Case], suite: Suite) -> Iterator[Table]:
    """Text, traced functions, SymPy, `evaluate`, `lambdify`, Dask, and the command line from a cold start."""
    by_length = sorted((case for case in cases if case.is_elementwise), key=lambda case: len(case.operations))
    one_liners = [case for case in by_length if _suits_numexpr(case.folded())]
    jacobians = [case for case in by_length if case.family == "jacobian"]
    if not (one_liners and jacobians):
        sys.exit("interfaces needs an elementwise formula of one line, and a case named jacobian/...")
    formula, jacobian = one_liners[len(one_liners) // 2].folded(), jacobians[-1]
    rows = [
        *_reading(formula.reshaped(100), jacobian, suite.recurrence(600)),
        *_evaluate(formula),
        *_lambdify(jacobian),
        *_dask(formula),
        *_cold_starts(formula, jacobian),
    ]
    yield Table(f"Interfaces, on the median one-line formula ({formula.name}) and {jacobian.name}", rows)


def _suits_numexpr(case: Case) -> bool:
    """Whether it is one expression, with one output, of functions that numexpr has."""
    import numexpr

    tree = ast.parse(case.program)
    is_known = names_in(tree) <= {*case.inputs, *numexpr.expressions.functions}
    return is_known and len(tree.body) == len(case.written.outputs) == 1


def _row(job: str, peer: str, times: Row) -> Row:
    return {"job": job, "algsimp": times["ours"], "peer": peer, "its time": times["peer"],
            "peer / algsimp": times["peer"] / times["ours"]}  # fmt: skip


def _duel(job: str, ours: Call, peer_name: str, peer: Call, reference: Reference | None = None) -> Row:
    first = ours()
    row = _row(job, peer_name, race({"ours": ours, "peer": peer}))
    if reference:  # a stand-in's first call runs in NumPy, and later ones in a kernel
        verify(reference, first, job)
        verify(reference, ours(), job)
    return row


def _first_times(job: str, ours: Call, peer_name: str, peer: Call) -> Row:
    """For jobs whose second time would come from a cache."""
    return _row(job, peer_name, {"ours": timed(ours)[1], "peer": timed(peer)[1]})


def _reading(*cases: Case) -> Iterator[Row]:
    for case in cases:
        size = f"{len(case.operations)} operations"
        rewrite = PyTensorGraph(case).rewritten
        yield _duel(f"simplify text, {size}", case.simplify, "PyTensor's rewriter", rewrite)
        trace = functools.partial(algsimp.simplify, case.function(), case.inputs)
        yield _duel(f"simplify a function, {size}", trace, "PyTensor's rewriter", rewrite)
        if not case.name.startswith("recurrence"):  # SymPy's trees grow exponentially on a deep DAG
            outputs = Symbolic(case).outputs
            ours = functools.partial(lambda outputs: algsimp.simplify(outputs).to_sympy(), outputs)
            yield _duel(f"SymPy in and out, {size}", ours, "sympy.cse", functools.partial(sympy.cse, outputs))


def _sampled(case: Case, *shape: int) -> tuple[list[Array | np.generic], Reference]:
    arrays = case.reshaped(*shape).sample()
    return arrays, Reference(case, arrays)


def _evaluate(case: Case) -> Iterator[Row]:
    import numexpr

    def calls(text: str, arrays: list[Array | np.generic]) -> tuple[Call, str, Call]:
        variables = dict(zip(case.inputs, arrays, strict=True))
        return lambda: algsimp.evaluate(text, variables), "numexpr", lambda: numexpr.evaluate(text, variables)

    for size in _SIZES:
        arrays, reference = _sampled(case, size)
        yield _duel(f"evaluate, {size:,} elements", *calls(case.program, arrays), reference)
        first_calls = calls(f"{case.program} + {size}*{next(iter(case.inputs))}", arrays)
        yield _first_times(f"evaluate, first call, {size:,} elements", *first_calls)


def _lambdify(case: Case) -> Iterator[Row]:
    peer = "sympy.lambdify(cse=True)"
    symbolic = Symbolic(case)
    makers = [
        functools.partial(algsimp.lambdify, symbolic.symbols, symbolic.outputs),
        functools.partial(sympy.lambdify, symbolic.symbols, symbolic.outputs, cse=True),
    ]
    arrays = case.sample()

    def called(make: Callable[[], Function], count: int) -> None:
        function = make()
        for _ in range(count):
            function(*arrays)

    for count, job in ((1, "call it once"), (_MANY_CALLS, f"call it {_MANY_CALLS} times")):
        ours, theirs = (functools.partial(called, make, count) for make in makers)
        yield _first_times(f"lambdify a Jacobian and {job}", ours, peer, theirs)
    functions = [make() for make in makers]
    large = case.reshaped(max(_SIZES)).sample()
    for _ in range(_SETTLING_CALLS):
        functions[0](*large)
    for size in (1, *_SIZES):
        arrays, reference = _sampled(case, size)
        arrays = [x.item() for x in arrays] if size == 1 else arrays
        ours, theirs = (functools.partial(function, *arrays) for function in functions)
        data = "Python floats" if size == 1 else f"{size:,} elements"
        yield _duel(f"a lambdified Jacobian, {data}", ours, peer, theirs, reference)


def _dask(case: Case) -> Iterator[Row]:
    import dask.array

    plain = case.function()
    for size, chunks in ((10_000, 4), (16_000_000, 16)):
        arrays, reference = _sampled(case, size)
        lazy = [dask.array.from_array(x, size // chunks, name=False) if x.ndim else x for x in arrays]
        ours, theirs = (
            functools.partial(lambda function, lazy: function(*lazy).compute(), function, lazy)
            for function in (algsimp.jit(plain), plain)
        )
        yield _duel(f"jit on Dask, {size:,} elements in {chunks} chunks", ours, "Dask", theirs, reference)


def _cold_starts(formula: Case, jacobian: Case) -> Iterator[Row]:
    def python(*args: str) -> Call:
        return lambda: subprocess.run([sys.executable, *args], check=True, capture_output=True)

    def in_sympy(function: str, case: Case) -> Call:
        symbols = f"{{name: sympy.Symbol(name) for name in {list(case.inputs)}}}"
        return python("-c", f"import sympy; print({function}(sympy.sympify({case.program!r}, {symbols})))")

    def jitted(library: str, functions: str) -> Call:
        arrays = ", ".join("numpy.ones(1000)" if spec.shape else "1.5" for spec in formula.inputs.values())
        call = f"{library}.jit(lambda {', '.join(formula.inputs)}: {formula.program})({arrays})"
        return python("-c", f"import {library}, numpy; from {functions} import *; {call}")

    yield _duel("algsimp --help", python("-m", "algsimp", "--help"), "an empty script", python("-c", ""))
    for label, case, peer in (("formula", formula, "sympy.simplify"), ("Jacobian", jacobian, "sympy.cse")):
        ours = python("-m", "algsimp", "simplify", "--", case.program)
        yield _duel(f"algsimp simplify, a {label}", ours, peer, in_sympy(peer, case))
    ours, theirs = jitted("algsimp", "numpy"), jitted("jax", "jax.numpy")
    yield _duel("a script with one jitted call", ours, "jax.jit", theirs)
