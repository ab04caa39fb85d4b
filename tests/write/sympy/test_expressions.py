import numpy as np
import pytest
import sympy as sp

import algsimp
from algsimp.ir.interpret import interpret
from algsimp.ir.operators import ELEMENTWISE
from algsimp.read.text.reader import read_text
from algsimp.write.sympy.expressions import to_sympy

x, y = sp.symbols("x y")
ONLY_IN_FLOATS = {"astype", "nextafter", "spacing", "isnan", "isinf", "isfinite", "signbit", "where"}
ON_INTEGERS = {"ldexp", "gcd", "lcm", "invert", "left_shift", "right_shift"}
CALLS = [
    f"{op.name}({', '.join(['x', 'y', '2'][: op.arity])})"
    for op in ELEMENTWISE
    if op.name not in ONLY_IN_FLOATS | ON_INTEGERS and "bitwise" not in op.name
]
OTHERS = [
    "where(((x > 0) ^ (y > 0)) | ~(x < y), x, y)",
    "(x > y)*2.5",
    "x.astype(int64)",
    "zeros_like(x) + y",
]


@pytest.mark.parametrize("text", CALLS + OTHERS)
def test_values_are_numpys(text):
    program = read_text(text)
    (expression,) = to_sympy(program.outputs)
    for a, b in [(0.5, 0.75), (-0.25, 1.5), (2.5, -0.75), (-3.5, -2.0)]:
        (want,) = interpret(program, {"x": a, "y": b})
        if np.isfinite(want):
            have = expression.subs({x: sp.Rational(a), y: sp.Rational(b)})
            assert float(bool(have) if want.dtype == bool else have) == pytest.approx(float(want), rel=1e-12)


def test_numbers():
    nodes = read_text("(2*x**1.5*pi, 0.1*x)", {"x": algsimp.Spec(3, "float32")}).outputs
    assert to_sympy(nodes) == [2 * sp.pi * x ** sp.Rational(3, 2), 0.1 * x]
    assert to_sympy(nodes, {"x": y}, rational=True)[1] == y / 10


def test_what_sympy_lacks_is_an_undefined_function():
    rows, columns = to_sympy(read_text("(sum(x, axis=0), sum(x, axis=1))", {"x": (2, 2)}).outputs)
    assert rows.func == sp.Function("sum")
    assert rows != columns


def test_a_long_sum():
    (total,) = to_sympy(read_text(" + ".join(f"x{k}" for k in range(3000))).outputs)
    assert len(total.args) == 3000


def test_notebooks_show_latex_where_it_fits():
    assert algsimp.simplify("sin(x)/y")._repr_latex_() == r"$\displaystyle \frac{\sin{\left(x \right)}}{y}$"
    assert algsimp.simplify("sum(x)")._repr_latex_() is None
    assert algsimp.simplify("u = x\n" + "u = sin(u) + tanh(u)\n" * 30 + "u")._repr_latex_() is None


@pytest.mark.parametrize(
    "text",
    [
        "(stats.norm.cdf(x), stats.logistic.cdf(x))",
        "(np.add.reduce(x), np.multiply.reduce(x))",
        "(np.linalg.cholesky(x), scipy.linalg.cholesky(x))",
        "(average(x, weights=y), average(y, weights=x))",
        "(x[1:], x[:1])",
    ],
)
def test_different_calls_stay_different(text):
    first, second = to_sympy(read_text(text, dict.fromkeys("xy", (2, 2))).outputs)
    assert first != second


def test_complex_parts_are_not_expanded():
    (part,) = to_sympy(read_text("real(sqrt(x + 1j*sin(y)))").outputs)
    assert part == sp.re(sp.sqrt(x + sp.I * sp.sin(y)), evaluate=False)


def test_a_function_of_a_bool_that_gives_a_bool_is_logic():
    expression = algsimp.simplify("abs(p) | q", {"p": "bool", "q": "bool"}, mode="exact").to_sympy()
    assert [bool(expression.subs({"p": p, "q": False})) for p in (False, True)] == [False, True]


@pytest.mark.parametrize("text", ["x % 0", "maximum(x, 1j)"])
def test_what_sympy_refuses_is_a_clear_error_and_a_notebook_shows_the_text(text):
    result = algsimp.simplify(text)
    with pytest.raises(algsimp.AlgsimpError, match="SymPy cannot express"):
        result.to_sympy()
    assert result._repr_latex_() is None
