"""Each way in, beside what a user would pick instead."""

from __future__ import annotations

import functools
import subprocess
import sys
from collections.abc import Callable, Iterator

import numpy as np
import sympy

import algsimp
from algsimp.ir.node import Array
from bench.cases import Case, Function, Reference, declared
from bench.commands.scale import recurrence
from bench.measure import Call, Row, race, timed, verify
from bench.peers.simplifiers import PyTensorGraph, Symbolic
from bench.tables import Table
from bench.workloads import workloads

_FORMULA = declared(
    "formula", "a*exp(-x/b)*cos(x*y) + a*exp(-x/b)*y**2/(1 + y**2)", "x,y:[1] in [0,5]", "a,b:[] in [1,2]"
)
_SIZES = (100, 1_000_000)
_MANY_CALLS = 100
"""Enough to include the search and the compiler, which a stand-in's first calls put off."""


def interfaces() -> Iterator[Table]:
    """Text, traced functions, SymPy, `evaluate`, `lambdify`, Dask, and the command line from a cold start."""
    rows = [*_reading(), *_evaluate(), *_lambdify(), *_dask(), *_cold_starts()]
    yield Table("Interfaces", rows)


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


def _reading() -> Iterator[Row]:
    for case in (_FORMULA.reshaped(100), workloads()["jacobian/double_pendulum"], recurrence(600)):
        size = f"{sum(bool(node.args) for node in case.simplify().original.nodes())} operations"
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


def _evaluate() -> Iterator[Row]:
    import numexpr

    def calls(text: str, arrays: list[Array | np.generic]) -> tuple[Call, str, Call]:
        variables = dict(zip(_FORMULA.inputs, arrays, strict=True))
        return lambda: algsimp.evaluate(text, variables), "numexpr", lambda: numexpr.evaluate(text, variables)

    for size in _SIZES:
        arrays, reference = _sampled(_FORMULA, size)
        yield _duel(f"evaluate, {size:,} elements", *calls(_FORMULA.program, arrays), reference)
        first_calls = calls(f"{_FORMULA.program} + {size}*x", arrays)
        yield _first_times(f"evaluate, first call, {size:,} elements", *first_calls)


def _lambdify() -> Iterator[Row]:
    case, peer = workloads()["jacobian/double_pendulum"], "sympy.lambdify(cse=True)"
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
    for size in (1, *_SIZES):
        arrays, reference = _sampled(case, size)
        arrays = [x.item() for x in arrays] if size == 1 else arrays
        ours, theirs = (functools.partial(function, *arrays) for function in functions)
        data = "Python floats" if size == 1 else f"{size:,} elements"
        yield _duel(f"a lambdified Jacobian, {data}", ours, peer, theirs, reference)


def _dask() -> Iterator[Row]:
    import dask.array

    plain = _FORMULA.function()
    for size, chunks in ((10_000, 4), (16_000_000, 16)):
        arrays, reference = _sampled(_FORMULA, size)
        lazy = [dask.array.from_array(x, size // chunks, name=False) if x.ndim else x for x in arrays]
        ours, theirs = (
            functools.partial(lambda function, lazy: function(*lazy).compute(), function, lazy)
            for function in (algsimp.jit(plain), plain)
        )
        yield _duel(f"jit on Dask, {size:,} elements in {chunks} chunks", ours, "Dask", theirs, reference)


def _cold_starts() -> Iterator[Row]:
    def python(*args: str) -> Call:
        return lambda: subprocess.run([sys.executable, *args], check=True, capture_output=True)

    text, jacobian = _FORMULA.program, workloads()["jacobian/double_pendulum"].program
    command = ("-m", "algsimp")
    yield _duel("algsimp --help", python(*command, "--help"), "an empty script", python("-c", ""))
    peer = python("-c", f"import sympy; print(sympy.simplify({text!r}))")
    yield _duel("algsimp simplify, a formula", python(*command, "simplify", text), "sympy.simplify", peer)
    peer = python("-c", f"import sympy; print(sympy.cse(sympy.sympify({jacobian!r})))")
    yield _duel(
        "algsimp simplify, a Jacobian", python(*command, "simplify", "--", jacobian), "sympy.cse", peer
    )
    script = (
        "import {0}, numpy; from {1} import exp, cos; x = numpy.ones(1000); {0}.jit(lambda x, y, a, b: {2})"
    )
    ours, peer = (
        python("-c", script.format(library, functions, text) + "(x, x, 1.0, 2.0)")
        for library, functions in (("algsimp", "numpy"), ("jax", "jax.numpy"))
    )
    yield _duel("a script with one jitted call", ours, "jax.jit", peer)
