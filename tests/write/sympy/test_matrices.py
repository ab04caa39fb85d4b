"""Matrix expressions in and out. SymPy's own explicit matrices are the reference."""

import numpy as np
import pytest
import sympy as sp

import algsimp
from algsimp.contract.lowering import lowered
from algsimp.ir.interpret import interpret
from algsimp.read.origin import Origin
from algsimp.read.sympy.reader import read_sympy
from algsimp.read.text.reader import read_text
from algsimp.write.sympy.results import like_source

A, B = sp.MatrixSymbol("A", 3, 3), sp.MatrixSymbol("B", 3, 3)
X, v, s = sp.MatrixSymbol("X", 2, 3), sp.MatrixSymbol("v", 3, 1), sp.Symbol("s")
RNG = np.random.default_rng(0)
ARRAYS = {
    name: RNG.integers(1, 9, shape).astype(float)
    for name, shape in {"A": (3, 3), "B": (3, 3), "X": (2, 3), "v": (3, 1), "u": (3,), "s": ()}.items()
}


def value_of(expression):
    def exact(symbol):
        array = ARRAYS[symbol.name].astype(int)
        return sp.ImmutableMatrix(array.tolist()) if symbol.is_Matrix else sp.Integer(array.item())

    value = expression.subs({symbol: exact(symbol) for symbol in expression.free_symbols})
    value = value.replace(sp.Trace, lambda matrix: matrix.as_explicit().trace()).doit()
    return np.array(value.as_explicit().doit().evalf() if value.is_Matrix else value.evalf(), float)


@pytest.mark.parametrize(
    "expression",
    [
        A * B * v - s * v,
        A * B + A * B.T / 3,
        sp.Trace(A.T * B) + sp.Trace(A * B) * s,
        A.I * v,
        (X * X.T).I * X * v,
        v.T * A * v / 2,
        (sp.Identity(3) - 2 * v * v.T) * A,
        A**3 - sp.OneMatrix(3, 3),
        sp.HadamardProduct(A, B) + sp.HadamardPower(A, 2),
        sp.Determinant(A) * A[0, 1],
        sp.BlockMatrix([[A, v], [X, sp.ZeroMatrix(2, 1)]]),
        2 * A[0:2, 1:3],
        (A * v / 50).applyfunc(sp.tanh),
        sp.ImmutableMatrix([[1, s, 0], [0, 2, s**2]]) * A,
        sp.DiagMatrix(v) * A,
    ],
    ids=str,
)
def test_matrix_symbols_keep_their_meaning(expression):
    result, want = algsimp.simplify(expression), value_of(expression)
    np.testing.assert_allclose(result(*map(ARRAYS.get, result.program.inputs)), want, strict=True)
    np.testing.assert_allclose(value_of(result.to_sympy()), want)


def test_the_answer_is_simplified():
    assert algsimp.simplify([A * B + A * B.T, A * v]).to_sympy() == [A * (B + B.T), A * v]


def test_an_answer_with_no_matrix_form_is_the_source():
    product = sp.KroneckerProduct(X, v)
    result = algsimp.simplify(product)
    assert result.to_sympy() == product
    np.testing.assert_allclose(result(ARRAYS["X"], ARRAYS["v"]), np.kron(ARRAYS["X"], ARRAYS["v"]))


def test_a_symbolic_extent_is_no_input():
    n, m = sp.symbols("n m")
    data = sp.MatrixSymbol("X", n, m)
    expression = data.T * data / n + s * sp.Identity(m)
    assert read_sympy(expression).inputs["X"].shape == ("n", "m")
    result = algsimp.simplify(expression)
    assert result.to_sympy() == expression
    for x in (ARRAYS["X"], ARRAYS["v"]):
        np.testing.assert_allclose(result(x, 2.0), x.T @ x / len(x) + 2 * np.eye(x.shape[1]))


@pytest.mark.parametrize(
    "text",
    [
        "u @ A + A @ u",
        "u @ u * s",
        "vecdot(A, B) + vecdot(A, u) - vecdot(u, B)",
        "einsum('ij,jk,ki->i', A, B, A)",
        "einsum('ij,ji->', A, B) + einsum('ij,ij->', A, B)",
        "solve(A, u)",
        "diag(A @ B)",
        "X @ diag(u) @ X.T + eye(2)",
        "(A*u - v + s) @ B/u",
        "outer(u, u) @ maximum(A, u)",
        "sum(A @ B) + mean(A @ B, axis=0) + sum(A, axis=1)",
        "(A @ B)[1] + (A @ B)[:, -1] + (A @ B)[2, 0]",
        "concatenate([A @ v, v], axis=1)",
        "A.ravel() @ B.ravel()",
    ],
)
def test_linear_algebra_in_text_becomes_matrix_expressions(text):
    program = read_text(
        text, {name: x for name, x in ARRAYS.items() if name in compile(text, "", "eval").co_names}
    )
    expression, (want,) = like_source(lowered(program), Origin(text)), interpret(program, ARRAYS)
    assert expression.has(sp.MatrixSymbol)
    np.testing.assert_allclose(value_of(expression).reshape(want.shape), want)
