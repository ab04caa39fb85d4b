import pickle

import numpy as np
import pytest
import sympy as sp
from sympy.codegen import cfunctions

import algsimp
from algsimp import AlgsimpError, Spec
from algsimp.ir.interpret import interpret
from algsimp.ir.printer import program_text
from algsimp.read.sympy.reader import read_sympy

x, y, z = sp.symbols("x y z")
UNARY = "sin cos tan sec csc cot asin acos atan acot sinh cosh tanh sech csch coth asinh atanh asech acsch"
UNARY += " exp log sqrt cbrt Abs sign floor ceiling frac erf erfc sinc Heaviside re im conjugate"


@pytest.mark.parametrize(
    "expression",
    [
        *[getattr(sp, name)(x) for name in UNARY.split()],
        *[f(y) for f in (sp.asec, sp.acsc, sp.acosh, sp.acoth, cfunctions.log1p, cfunctions.expm1)],
        sp.atan2(x, -y),
        sp.Mod(-y, x),
        sp.Max(x, y / 3, 0.6) - sp.Min(x, 0.5),
        -x / (3 * y**2) - sp.sqrt(2) * sp.pi / sp.sqrt(x) + sp.gamma(sp.Rational(1, 3)),
        -1 - x - y * sp.Rational(2**70, 3**44) - 2.5 * x * y - sp.pi,
        2**-x + x ** sp.Rational(-3, 2) + x**y,
        sp.log(x, y, evaluate=False),
        sp.Piecewise((x, (x < 0.3) | ~((y > 2) & (x > 0.5))), (y, sp.Ne(x, y))),
        sp.Mul(-1, 2, x, evaluate=False) + y,
    ],
    ids=str,
)
def test_values_are_sympys(expression):
    xs, ys = np.array([0.2, 0.45, 0.9]), np.array([1.5, 3.0, 2.5])
    (have,) = interpret(read_sympy(expression), {"x": xs, "y": ys})
    want = [float(expression.subs({x: a, y: b}).evalf(30)) for a, b in zip(xs, ys, strict=True)]
    np.testing.assert_allclose(have, want, rtol=1e-13)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (1 - x, "1 - x"),
        (x - y, "x - y"),
        (x - 2 * y / z, "x - 2*y/z"),
        (x / 3, "x/3"),
        (1 / sp.sqrt(x), "1/sqrt(x)"),
    ],
)
def test_differences_and_fractions_stay_such(expression, text):
    assert program_text(read_sympy(expression)) == text


def test_a_piecewise_with_no_default_is_nan_elsewhere():
    np.testing.assert_array_equal(
        algsimp.simplify(sp.Piecewise((x, x > 0)))(np.array([-1.0, 2])), [np.nan, 2]
    )


def test_numbers_keep_the_dtype():
    assert read_sympy(sp.sqrt(2) * x + sp.pi, {x: Spec(3, "float32")}).outputs[0].dtype == np.float32


def test_assumptions_become_ranges():
    p, n, q = sp.Symbol("p", positive=True), sp.Symbol("n", nonpositive=True), sp.Symbol("q", positive=True)
    inputs = read_sympy(p + n + q + x, {"q": Spec(range=(1, 2))}).inputs
    assert {name: spec.range for name, spec in inputs.items()} == {
        "q": (1, 2), "n": (-np.inf, 0), "p": (5e-324, np.inf), "x": None,
    }  # fmt: skip


def test_any_symbol_name_will_do():
    names = [sp.Symbol(name) for name in (r"\alpha_{1}", "lambda", "a b", "a_b", "2x")] + [sp.Dummy("x"), x]
    result = algsimp.simplify(sp.Add(*names))
    assert list(result.program.inputs) == ["_2x", "a_b", "a_b_", "alpha_1", "lambda_", "x", "x_"]
    assert result.to_sympy() == sp.Add(*names)


def test_constants_by_symbol():
    assert algsimp.simplify(x * y, constants={y: 3}).to_sympy() == 3 * x


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (sp.Integral(sp.exp(x * y), (y, 0, 1)), "Integral is not supported.*doit"),
        (sp.Sum(x**y, (y, 0, z)), "Sum is not supported.*doit"),
        (sp.Sum(x**y, (y, 0, 10**9)), "100,000 terms"),
        (sp.sin(x).series(x), "removeO"),
        (x * sp.zoo, "division by zero"),
        (x + sp.Symbol("x", real=True), "two symbols"),
        ([x, [y, [z]]], "rows of one length"),
        (sp.MatrixSymbol("A", 2, x + 1), "an integer or a plain symbol"),
    ],
)
def test_what_cannot_be_read(source, message):
    with pytest.raises(AlgsimpError, match=message):
        algsimp.simplify(source)


def test_shared_subexpressions_are_read_once():
    expression = x
    for _ in range(60):
        expression = sp.Mul(
            sp.sin(expression, evaluate=False), sp.cos(expression, evaluate=False), evaluate=False
        )
    assert len(read_sympy(expression).nodes()) == 181


@pytest.mark.parametrize("inputs", [None, {x: (3,), y: ()}])
def test_a_matrix_is_one_array_everywhere(inputs):
    matrix = sp.Matrix([[x, 1, x * y], [0, y, sp.exp(x)]])
    result = pickle.loads(pickle.dumps(algsimp.simplify(matrix, inputs)))
    assert result.to_sympy() == matrix
    xs = np.array([1.0, 2, 3])
    ys = np.float64(5) if inputs else np.full(3, 5.0)
    want = np.array([[xs, xs**0, xs * 5], [xs * 0, xs * 0 + 5, np.exp(xs)]])
    exec(result.source(), scope := {})
    for function in (result, scope["simplified"], algsimp.simplify(str(result), result.program.inputs)):
        np.testing.assert_allclose(function(xs, ys), want, strict=True)
