"""SymPy's proposals, with the rules switched off. The goals are model-written."""

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text
from algsimp.rewrite.cost import numpy_cost, total_cost

RATIONAL = [
    ("(x**2 - 9)/(x - 3)", "x + 3"),
    ("(x**3 + y**3)/(x + y)", "x*(x - y) + y*y"),
    ("(x**2 - 5*x + 6)/(x**2 - 4)", "(x - 3)/(x + 2)"),
    ("1/(x - 1) - 1/(x + 1)", "2/((x - 1)*(x + 1))"),
    ("(1/(x + h) - 1/x)/h", "-1/(x*(x + h))"),
    ("((x + h)**2 - x**2)/h", "2*x + h"),
    ("1 - 3/(3 + x)", "x/(3 + x)"),
    ("a/(x - 1) + b/(y - 1)", "u = x - 1\nv = y - 1\n(a*v + b*u)/(u*v)"),
    ("(1/x - 1/y)/(1/x + 1/y)", "(y - x)/(x + y)"),
    ("v*x/(1 + x/k)", "v*x*k/(k + x)"),
    ("x**4 - 4*x**3 + 6*x**2 - 4*x + 1", "((x - 1)**2)**2"),
    ("9*x**2 + 6*x*y + y**2", "(3*x + y)**2"),
    ("1/(x**2 + 4*x + 4)", "1/(x + 2)**2"),
    ("(x - y)/(sqrt(x) - sqrt(y))", "sqrt(x) + sqrt(y)"),
    ("x*y - 2*x + 3*y - 6", "(x + 3)*(y - 2)"),
    ("a*x - a*y + b*x - b*y", "(a + b)*(x - y)"),
    ("sqrt(x**2 + 4) - x**2/sqrt(x**2 + 4)", "4/sqrt(x*x + 4)"),
    ("sqrt(x**2 + 6*x + 9)", "abs(x + 3)"),
]
TRIGONOMETRIC = [
    ("cos(x)**4 - sin(x)**4", "cos(2*x)"),
    ("3*sin(x) - 4*sin(x)**3", "sin(3*x)"),
    ("(sin(x) - cos(x))**2 - 1", "-sin(2*x)"),
    ("(1 - cos(x))/sin(x)", "tan(0.5*x)"),
    ("tan(x) + 1/tan(x)", "2/sin(2*x)"),
    ("sin(x + y)*cos(y) - cos(x + y)*sin(y)", "sin(x)"),
    ("(x*cos(t) - y*sin(t))**2 + (x*sin(t) + y*cos(t))**2", "x*x + y*y"),
    ("sqrt((r*cos(t))**2 + (r*sin(t))**2)", "abs(r)"),
    ("cosh(x)**2 + sinh(x)**2", "cosh(2*x)"),
    ("sinh(x)*cosh(y) - cosh(x)*sinh(y)", "sinh(x - y)"),
    ("(exp(x) - exp(-x))/(exp(x) + exp(-x))", "tanh(x)"),
    ("(exp(2*x) - 1)/(exp(x) - 1)", "exp(x) + 1"),
    ("s = 1/(1 + exp(-z))\n(y/s - (1 - y)/(1 - s))*s*(1 - s)", "y - 1/(1 + exp(-z))"),
]


def values(program, **arrays):
    [value] = interpret(program, {name: np.asarray(array, float) for name, array in arrays.items()})
    return value


@pytest.mark.parametrize(("text", "goal"), RATIONAL + TRIGONOMETRIC)
def test_reaches_the_goal_with_numpys_values(text, goal):
    result = algsimp.simplify(text, rules="steps")
    assert result.cost_after <= total_cost(read_text(goal).outputs, numpy_cost), str(result)
    assert result.cost_after < algsimp.simplify(text, rules="steps,-sympy_proposals").cost_after
    generator = np.random.default_rng(0)
    arrays = {name: generator.uniform(-3, 3, 200) for name in result.original.inputs}
    have, want = values(result.program, **arrays), values(result.original, **arrays)
    finite = np.isfinite(want)
    np.testing.assert_allclose(have[finite], want[finite], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "arrays"),
    [
        ("1/(1/a + 1/b)", {"a": [0, 0, 2], "b": [0, 1, 3]}),
        ("c/(1/(a - 1) + 1/(b - 2))", {"a": [1, 3], "b": [2, 4], "c": [5, 5]}),
        ("exp(-(1/a + 1/b))", {"a": [0, 1], "b": [0, 2]}),
        ("(x - y)/(sqrt(x) + sqrt(y))", {"x": [2 + 2.0**-51, 2], "y": [2, 3]}),
        ("x/(1 + x*(1/49))", {"x": [-49, 3]}),
        ("1/(1 + 1/(1 + 1/x))", {"x": [0, -1, 2]}),
        ("sqrt(y*(x**2 + 2*x + 1))", {"x": [-1 + 1e-9, 2], "y": [-1, 1]}),
        ("sqrt(1 - 1/(1 + x))", {"x": [-1e-20, 2]}),
        ("(1 - w)*a + w*b + w*w*(a - a)", {"w": [1, 1], "a": [1e20, 3e18], "b": [1e-3, 2]}),
        ("((z - 1) + x)**2 + ((z - 1) - x)**2", {"x": [0, 2], "z": [1 + 1e-9, 3]}),
        (
            "(x/z*cos(b) - (z - 1)*sin(b))**2 + (x/z*sin(b) + (z - 1)*cos(b))**2",
            {"x": [0, 2], "z": [1 + 1e-9, 3], "b": [1, 2]},
        ),
        ("fmin(y, (x**2 - 1)/(x - 1))", {"x": [1, 3], "y": [7, 7]}),
    ],
)
def test_the_text_has_numpys_value_at_poles_and_edges(text, arrays):
    result = algsimp.simplify(text)
    want = values(result.original, **arrays)
    assert np.isfinite(want).all()
    np.testing.assert_allclose(values(result.program, **arrays), want, rtol=1e-14)


def test_a_cancelled_factor_is_a_condition_that_calls_check():
    result = algsimp.simplify("(x**2 - 1)/(x - 1)")
    assert result.conditions == ("x - 1 != 0",)
    np.testing.assert_array_equal(result(np.array([1.0, 3.0])), [np.nan, 4])
    assert not algsimp.simplify("(x**2 - 1)/(x - 1)", {"x": Spec(range=(2, 3))}).conditions


def test_no_new_product_overflows():
    x = np.array([1e6], "float32")
    result = algsimp.simplify("x**2/(x**4 + 1) + x**3/(x**4 + 2)", {"x": x})
    [have] = interpret(result.program, {"x": x})
    np.testing.assert_allclose(have, 1e-6, rtol=1e-5)


@pytest.mark.parametrize(
    ("text", "shortest"),
    [
        ("x**3 + 3*x**2 + 3*x + 1", "(x + 1)**3"),
        ("x**2 + 2*x*y + y**2 + 2*x + 2*y + 1", "(x + y + 1)**2"),
        ("x**3 + x**2 - x - 1", "(x - 1)*(x + 1)**2"),
        ("x*x*x*x*x", "x**5"),
    ],
)
def test_the_shortest_form_is_factored(text, shortest):
    assert str(algsimp.simplify(text, cost="size")) == shortest


def test_an_exponent_in_which_a_value_cancels():
    result = algsimp.simplify("t = y - w + w\n(exp(t) - 1)/(exp(t) + 1)")
    np.testing.assert_allclose(values(result.program, y=[0.5], w=[2]), np.tanh(0.25))


@pytest.mark.parametrize(
    ("text", "dtypes"),
    [
        ("z*(sinh(y)/cosh(y) + sinh(y)/cosh(y)) - z*(sinh(y)/cosh(y))", ("complex128", "complex128")),
        ("z*(sin(y)/cos(y) + sin(y)/cos(y)) - z*(sin(y)/cos(y))", ("complex64", "complex64")),
        ("gamma(logaddexp2(y, z) + 1)/gamma(logaddexp2(y, z))/(sin(y) + cos(y))**2", ("uint8", "int32")),
        ("t = gamma(hypot(y, z) + 1)/gamma(hypot(y, z))\nu = sin(t) + cos(t)\nt/u/u", ("uint8", "int32")),
    ],
)
def test_a_form_that_reads_beneath_the_leaves_of_its_part_is_no_error(text, dtypes):
    arrays = {name: np.array([1, 2, 3], dtype) for name, dtype in zip("yz", dtypes, strict=True)}
    result = algsimp.simplify(text, {name: Spec(x.shape, x.dtype) for name, x in arrays.items()})
    have, want = (interpret(program, arrays)[0] for program in (result.program, result.original))
    np.testing.assert_allclose(have, want, rtol=1e-5)
