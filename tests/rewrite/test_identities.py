"""The identities of `identities.txt`, whose goals are model-written."""

from pathlib import Path

import numpy as np
import pytest

import algsimp
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text
from algsimp.rewrite.cost import numpy_cost, total_cost

LINES = Path(__file__).with_name("identities.txt").read_text().splitlines()
IDENTITIES = [line.split(" = ") for line in LINES if not line.startswith("#")]


@pytest.mark.parametrize(("text", "goal"), IDENTITIES)
@np.errstate(all="ignore")
def test_reaches_the_goal_with_numpys_values(text, goal):
    result = algsimp.simplify(text)
    assert result.cost_after <= total_cost(read_text(goal).outputs, numpy_cost), str(result)
    generator = np.random.default_rng(0)
    arrays = {name: generator.uniform(-3, 3, 200) for name in result.original.inputs}
    [have], [want] = interpret(result.program, arrays), interpret(result.original, arrays)
    finite = np.isfinite(want)
    assert finite.any()
    np.testing.assert_allclose(have[finite], want[finite], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "x**a * x**b",
        "sqrt(x)*sqrt(y)",
        "log(x*y) - log(y)",
        "log(x**2*y) - 2*log(x)",
        "exp(2*log(x) - log(y))",
        "abs(x) + sqrt(x)*y",
        "arctan(sqrt(y)/(x*sqrt(x)))",
        "log(x**2 - y**2) - log(x + y)",
        "sqrt(x**2 - 1)/sqrt(x - 1)",
        "x**n*y/x**(n - 1)",
        "real((a + 1j*sqrt(b))*(c + 1j))",
        "gamma(x + 3)/gamma(x)",
        "x**(-5/3) + x**(2/3)",
        "log(x**a*y)",
    ],
)
@np.errstate(all="ignore")
def test_a_call_agrees_with_numpy_outside_the_domain(text):
    result, values = algsimp.simplify(text), [-2.0, -0.0, 0.0, 0.5, 3.0, np.inf, np.nan]
    grid = np.meshgrid(*[values] * len(result.original.inputs))
    arrays = dict(zip(result.original.inputs, (axis.ravel() for axis in grid), strict=True))
    np.testing.assert_allclose(result(**arrays), interpret(result.original, arrays)[0], atol=1e-14)


@pytest.mark.parametrize("text", ["log(abs(gamma(z)))", "log(abs(2*gamma(z)/gamma(z + 3)))"])
def test_a_modulus_is_not_taken_for_a_real_magnitude(text):
    arrays = {"z": np.array([1 + 2j, -0.5 - 1j, 3 + 0j])}
    result = algsimp.simplify(text, arrays)
    np.testing.assert_allclose(interpret(result.program, arrays), interpret(result.original, arrays))


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("y/x**(n - 1) + x**n", {"x": 0, "y": 1, "n": 0.5}),
        ("x**(n + 1) + x**n", {"x": 1e30, "n": -11}),
        ("exp(x + 50) - exp(x)", {"x": -760}),
        ("exp(x - 1) + exp(x - 2)", {"x": 710}),
        ("maximum(log(exp(x)*w), z)", {"x": -1000, "w": -1, "z": 2}),
        ("exp(log(sum(x*exp(x))))", {"x": -1000}),
        ("arctan(log(exp(x) - exp(y)))", {"x": -2000, "y": -1000}),
        ("x**log(exp(y))", {"x": -0.5, "y": 923.5}),
        ("sin(x)*cos(y) + cos(x)*sin(y)", {"x": np.float16(65000), "y": np.float16(9000)}),
        ("log(x**k*(1 - x)**n)", {"x": 0, "k": 0, "n": 3}),
        ("log(x**k*y)", {"x": -2, "k": 3, "y": -1}),
        ("k*exp(x)*exp(y)", {"k": 1e-30, "x": 700, "y": 50}),
        ("k*exp(x)*exp(y)", {"k": 1e30, "x": -700, "y": -50}),
        ("sinh(x)*cosh(x)", {"x": 355.4}),
        ("1.5*cosh(3*x)*sinh(3*x)", {"x": 118.44}),
        ("(0.5*cosh(x))**2 + (0.5*sinh(x))**2", {"x": np.float32(45)}),
        ("exp(z*y)**x", {"x": np.float16(0), "y": np.float16(-300), "z": np.float16(300)}),
        ("exp(x)*sigmoid(-x)", {"x": np.float32(-95)}),
    ],
)
@np.errstate(all="ignore")
def test_an_identity_yields_to_the_range_of_floats(text, values):
    arrays = {name: np.full(2, value, getattr(value, "dtype", float)) for name, value in values.items()}
    result = algsimp.simplify(text, arrays)
    [have], [want] = interpret(result.program, arrays), interpret(result.original, arrays)
    assert np.isfinite(want).all()
    np.testing.assert_allclose(have, want, rtol=1e-3)


@pytest.mark.parametrize("function", ["arctan(t/sqrt(1 - t**2))", "arctan2(sqrt(t), sqrt(1 - t))"])
@np.errstate(all="ignore")
def test_a_value_stays_inside_the_domain_of_the_function_that_a_rule_gives_it(function):
    z = np.random.default_rng(0).uniform(1, 2, 200)
    arrays = {"y": 0.7 / z, "z": z}
    result = algsimp.simplify(f"t = y*z*z/z/0.7\n{function} + t", arrays)
    assert "arcsin" in str(result)
    [have], [want] = interpret(result.program, arrays), interpret(result.original, arrays)
    np.testing.assert_allclose(have[np.isfinite(want)], want[np.isfinite(want)])


@pytest.mark.parametrize(
    ("text", "shortest"),
    [
        ("0.5*log((1 + r)/(1 - r))", "arctanh(r)"),
        ("0.5*(log(1 + r) - log(1 - r))", "arctanh(r)"),
        ("log(p/(1 - p)) - log(q/(1 - q))", "logit(p) - logit(q)"),
        ("log((1 - p)/p)", "-logit(p)"),
        ("1/(1 + exp(-x))", "sigmoid(x)"),
        ("1/(1 + exp(x))", "sigmoid(-x)"),
        ("0.5*(1 + erf((x - m)/(s*sqrt(2))))", "ndtr((x - m)/s)"),
        ("exp(x)/(1 + exp(x))", "sigmoid(x)"),
        ("0.5*(1 + erf(x/sqrt(2)))", "ndtr(x)"),
    ],
)
def test_the_shortest_form_names_the_function(text, shortest):
    assert str(algsimp.simplify(text, cost="size")) == shortest


def test_numpy_source_needs_no_scipy_for_a_logistic_function():
    assert "scipy" not in algsimp.simplify("1/(1 + exp(-x))").source()


def test_the_operand_of_a_gamma_function_that_a_rule_makes_keeps_its_bits():
    result = algsimp.simplify("t = x/1e-08*7.0\ngamma(t + 1)/t", {"x": algsimp.Spec((9,), "float32")})
    assert str(result) == "t = x/1e-08*7.0\ngamma(t)"
