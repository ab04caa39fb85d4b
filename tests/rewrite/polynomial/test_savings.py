"""Answers that must cost no more than a model-written goal, with and without ranges."""

import numpy as np
import pytest
import sympy

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.ir.node import walk
from algsimp.read.text.reader import read_text
from algsimp.rewrite.cost import numpy_cost, total_cost

SHAPES = {**dict.fromkeys("xyz", (40, 50)), "s": (), "col": (40, 1), "row": (50,)}
POSITIVE = (0.5, 2)


@pytest.mark.parametrize(
    ("text", "goal", "bounds"),
    [
        ("s/(3 + col*row)*row", "s/(3/row + col)", POSITIVE),
        ("3*s*sqrt(col + row)", "k = 9*s**2\nsqrt(k*col + k*row)", POSITIVE),
        ("(1 - x/(y*z))/sqrt(x + y)", "t = y*z\n(t - x)/(t*sqrt(x + y))", POSITIVE),
        (
            "a = arctan(x/y/tan(z))\ny*sin(z)*cos(a) + x*cos(z)*sin(a)",
            "t = sin(z)**2\nsqrt(x*x*(1 - t) + y*y*t)",
            (0.5, 1.4),
        ),
        ("s*x**4/(x**2 - s**2)**2", "t = x*x\ns*(t/(t - s*s))**2", None),
        ("exp(x) + exp(2*x - 2)/(2*x - 2)", "t = exp(x)\nt + 0.1*t*t/(2*x - 2)", POSITIVE),
        ("3*sqrt(2*x**2 + 5)", "sqrt(18*x**2 + 45)", None),
        ("x**y + z*x**(2*y)", "t = x**y\nt + z*t**2", (0, 2)),
        ("sin(x) + cos(x) + y/tan(x)", "a = sin(x)\nb = cos(x)\na + b + y*b/a", None),
        ("arctan2(sqrt(x/4), sqrt(1 - x/4))", "arcsin(sqrt(0.25*x))", None),
        ("maximum(x, 0) + log1p(exp(-abs(x)))", "log1p(exp(x))", (-8, 8)),
        ("minimum(x, 0) - log1p(exp(-abs(x)))", "-log1p(exp(-x))", (-8, 8)),
        ("expm1(x)*exp(x)", "h = expm1(0.5*x)\nh*(h + 2)*(h + 1)**2", (-7, 2)),
        ("cos(z + arctan(y/x))*sqrt(x**2 + y**2)", "x*cos(z) - y*sin(z)", POSITIVE),
        ("t = 3 + 2*x\n-t*y/(t + z)**2", "t = -3 - 2*x\nt*y/(z - t)**2", POSITIVE),
        ("(0.5 - x**2) - 0.9 - log(y) - 2", "-2.4 - x**2 - log(y)", (0.5, 9)),
        ("where(x*y - z > 0, x, y)", "where(x*y > z, x, y)", POSITIVE),
        ("(y*x**2 + z)/(x*y + 3)", "t = x*y\n(t*x + z)/(t + 3)", POSITIVE),
        ("clip(x*y, 0, 3)", "minimum(x*y, 3)", (0, 2)),
    ],
)
def test_reaches_the_goal(text, goal, bounds):
    inputs = {name: Spec(shape, range=bounds) for name, shape in SHAPES.items()}
    result = algsimp.simplify(text, inputs)
    assert result.cost_after <= total_cost(read_text(goal, inputs).outputs, numpy_cost), str(result)
    assert result.cost_after < result.cost_before
    generator = np.random.default_rng(0)
    arrays = {name: np.asarray(generator.uniform(*bounds or POSITIVE, s)) for name, s in SHAPES.items()}
    [have], [want] = interpret(result.program, arrays), interpret(result.original, arrays)
    np.testing.assert_allclose(have, want, rtol=1e-10, atol=1e-12)


@np.errstate(all="ignore")
def test_a_whole_power_of_a_negative_base_is_not_made_from_its_root():
    result = algsimp.simplify("(x**y, x**(2*y))")
    assert interpret(result.program, {"x": np.array([-3.0]), "y": np.array([0.5])})[1] == -3


@pytest.mark.parametrize(("text", "marks"), [("y - z*(1 - exp(x))", 1), ("y + z*(1 - exp(x))", 0)])
def test_the_minus_sign_of_a_stable_form_neither_makes_nor_hides_a_difference(text, marks):
    outputs = algsimp.simplify(text).program.outputs
    assert sum(node.op in ("add", "subtract") and bool(node.attrs) for node in walk(outputs)) == marks


@pytest.mark.parametrize(
    ("text", "dtype", "value"),
    [
        ("(1/y + 1/x, x*y)", "float16", -1000),
        ("(z/y + y/x, x*y)", "float16", 500),
        ("(1/x**4 + 1/y**4, x**4*y**4)", "float32", 1e6),
    ],
)
@np.errstate(all="ignore")
def test_a_product_that_overflows_in_another_output_is_not_used(text, dtype, value):
    result = algsimp.simplify(text, dict.fromkeys("xyz", Spec((100,), dtype)))
    arrays = {name: np.full(100, value, dtype) for name in result.original.inputs}
    have, want = interpret(result.program, arrays)[0], interpret(result.original, arrays)[0]
    np.testing.assert_allclose(have, want, rtol=8 * np.finfo(dtype).eps)


def test_a_long_product_takes_one_pass_over_a_grid():
    shapes = dict.fromkeys("abcde", ()) | {"r": (300,), "t": (300, 1)}
    result = algsimp.simplify("(a*b*c*d*e/(r*t*t))**2", shapes)
    assert result.cost_after < 1.2 * 300 * 300
    values = dict.fromkeys("abcde", 1e30) | {"r": np.full(300, 1e-30), "t": np.full((300, 1), 1e30)}
    np.testing.assert_allclose(
        interpret(result.program, {k: np.asarray(v) for k, v in values.items()})[0], 1e240
    )


def test_powers_of_one_divisor_are_factored_beyond_the_usual_range():
    text = "d = x - y\nr = d*d + z*z\n672*d*z/r**8 - 192*d*z/r**5"
    result = algsimp.simplify(text)
    assert "- 192)" in str(result)
    values = {
        "x": np.array([1e-19, 1e15, 2]),
        "y": np.array([0, 1e14, 1.0]),
        "z": np.array([1e-30, 1e-30, 1]),
    }
    np.testing.assert_allclose(
        interpret(result.program, values), interpret(result.original, values), rtol=1e-14
    )


def test_shifted_exponentials_are_shared_only_where_ranges_allow():
    text = "(exp(-(v + 65)/20), exp(-(v + 35)/10))"
    assert str(algsimp.simplify(text, {"v": Spec(range=(-80, 40))})).count("exp") == 1
    assert str(algsimp.simplify(text)).count("exp") == 2


def test_a_constant_joins_a_scaled_difference_only_exactly():
    y = np.full(3, 1000, np.float32)
    [value] = interpret(algsimp.simplify("(y - 1000.0)*1000.0 + 1", {"y": y}).program, {"y": y})
    assert (value == 1).all()


def test_a_proposal_yields_to_what_two_outputs_share():
    share = "y/(s*x + 1) - s*x*y/(s*x + 1)**2"
    inputs = {name: Spec(SHAPES[name], range=POSITIVE) for name in "xys"}
    text = f"(s*(1 - x/3) - s*x/3 - ({share}), 5*({share}))"
    assert (
        algsimp.simplify(text, inputs).cost_after
        <= algsimp.simplify(text, inputs, rules="-sympy_proposals").cost_after
    )


def test_a_long_product_passes_over_a_grid_once():
    inputs = {**dict.fromkeys("abcde", ()), "col": (400, 1), "row": (500,)}
    result = algsimp.simplify("a**2*b**2*c**2*d**2*e**2*(col + 1)**2/(row**2*col**4)", inputs)
    assert sum(node.shape == (400, 500) for node in walk(result.program.outputs)) == 1


@pytest.mark.parametrize("family", ["legendre", "hermite", "laguerre", "chebyshevt"])
def test_a_table_of_orthogonal_polynomials_follows_its_recurrence(family):
    table = [getattr(sympy, family)(degree, sympy.Symbol("x")) for degree in range(1, 11)]
    result = algsimp.simplify(str(tuple(table)), {"x": Spec((100,), range=(-1, 1))})
    assert result.cost_after <= 5 * len(table) * 100
    values = {"x": np.linspace(-1, 1, 100)}
    for have, want in zip(interpret(result.program, values), interpret(result.original, values), strict=True):
        np.testing.assert_allclose(have, want, atol=1e-12 * abs(want).max())
