import pickle

import numpy as np
import pytest
import sympy as sp
from sympy.codegen import cfunctions

import algsimp
from algsimp import AlgsimpError, Spec
from algsimp.ir.interpret import interpret
from algsimp.ir.printer import program_text
from algsimp.read.sympy.functions import COUNTERPARTS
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


n, k = sp.symbols("n k", integer=True)


@pytest.mark.parametrize(
    "expression",
    [
        *[
            getattr(sp, name)(*[2, 1, 3][: count - 1], x, evaluate=False)
            for name, count in COUNTERPARTS
            if name not in ("LambertW", "factorial2", "zeta")
        ],
        sp.LambertW(x) + sp.zeta(y) + sp.zeta(y, x),
        sp.gamma(x) + sp.loggamma(y),
        sp.lowergamma(y, x) + 2 * sp.uppergamma(y, x),
        sp.hyper([1, y], [3], x) + sp.hyper([], [y], x),
        sp.assoc_legendre(2, 1, x, evaluate=False),
        sp.polylog(3, x) * y,
        sp.Ynm(2, 1, x, y),
        sp.SingularityFunction(x, 0.3, 2),
        sp.Derivative(sp.sin(x * y), x),
        sp.Sum(x**k / sp.factorial(k), (k, 0, 5)),
        sp.Sum(x**k * y**n, (k, 0, n), (n, 1, 3)),
        sp.Sum(x**k, (k, 4, 1)),
        sp.Product(1 + x / k, (k, 1, 4)) + sp.Product(x, (k, 1, 0)),
        sp.exp(sp.I * x) / (y + 2 * sp.I) + sp.arg(x + sp.I * y),
    ],
    ids=str,
)
def test_special_functions_and_sums_go_in_and_come_out(expression):
    point = {x: sp.Rational(9, 20), y: sp.Rational(5, 2)}
    want = complex(expression.doit().rewrite(sp.erfinv).subs(point).evalf(20))
    result = algsimp.simplify(expression)
    assert result(
        **{str(key): float(point[key]) for key in point if str(key) in result.program.inputs}
    ) == pytest.approx(want)
    assert complex(result.to_sympy().rewrite(sp.erfinv).subs(point).evalf(20)) == pytest.approx(want)


def test_a_constant_may_be_the_limit_of_a_sum():
    result = algsimp.simplify(sp.Sum(x * k, (k, 1, n)), constants={n: 4})
    assert result.to_sympy() == 10 * x


def test_undefined_functions_and_their_derivatives_are_inputs():
    t, f = sp.Symbol("t"), sp.Function("f")
    q = sp.Function("q")(t)
    result = algsimp.simplify(x * sp.sin(q) * q.diff(t, 2) + y * sp.sin(q) * q.diff(t) + f(x) - 2 * f(y))
    assert list(result.program.inputs) == ["f_of_x", "f_of_y", "q", "q_t", "q_tt", "x", "y"]
    assert result.to_sympy() == sp.sin(q) * (x * q.diff(t, 2) + y * q.diff(t)) + f(x) - 2 * f(y)
    assert result(1.0, 2.0, 0.5, 3.0, 4.0, 5.0, 6.0) == pytest.approx(np.sin(0.5) * 38 - 3)


def test_a_users_function_is_not_sympys_of_the_same_name():
    class sin(sp.Function):
        pass

    assert list(read_sympy(sin(x) + sp.Function("cos")(x)).inputs) == ["cos", "sin"]


def test_indexed_symbols_are_arrays():
    c = sp.IndexedBase("c")
    result = algsimp.simplify(sp.Sum(c[k] * x**k, (k, 0, 2)))
    assert sp.expand(result.to_sympy()) == c[0] + c[1] * x + c[2] * x**2
    assert result(np.array([1.0, 2, 3]), 2.0) == 17


def test_a_symbol_declared_complex_is():
    w = sp.Symbol("w", complex=True)
    assert algsimp.simplify(sp.im(w) + sp.im(x)).to_sympy() == sp.im(w)


def test_lists_and_dicts_of_matrices_keep_their_structure():
    column, square = sp.Matrix([x, x + y]), sp.ImmutableMatrix([[x * y, 1], [0, y]])
    for source in (
        [column, x, square, [[x, 2], [y, 3]]],
        {"f": column, "s": x, "J": square, "l": [[x, 2], [y, 3]]},
    ):
        result = algsimp.simplify(source)
        assert result.to_sympy() == source
        exec(result.source(), scope := {})
        for values in (result(2.0, 5.0), scope["simplified"](np.float64(2), np.float64(5))):
            values = values.values() if isinstance(source, dict) else values
            assert [value.tolist() for value in values] == [
                [[2], [7]],
                2,
                [[10, 1], [0, 5]],
                [[2, 2], [5, 3]],
            ]


def test_a_function_of_sympys_that_turns_complex_raises():
    with pytest.raises(AlgsimpError, match="not a real number"):
        algsimp.simplify(sp.polylog(3, x))(2.0)
