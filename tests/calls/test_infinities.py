"""Calls give NumPy's NaN and infinities, whichever stable form they use."""

import numpy as np
import pytest
import scipy.special

import algsimp
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text
from algsimp.rewrite.rulebook.ruleset import STABLE, shipped

VALUES = [-np.inf, -2.0, -0.25, 0.0, 0.75, np.inf, np.nan]
RULES = [rule for rule in shipped().rules if rule.family == STABLE]
LEFT_SIDES = {rule.name: rule.text.split(":")[-1].split("->")[0].strip() for rule in RULES}


def on_grid(text):
    """Each input is a matrix of two columns, and its rows run over combinations of `VALUES`."""
    names = list(read_text(text).inputs)
    random = np.random.default_rng(0)
    arrays = {name: random.choice(VALUES, (4000, 2)) for name in names}
    text = text.replace("sum(", "row_sum(").replace("mean(", "row_sum(")
    while "row_sum(" in text:
        start = end = text.index("row_sum(")
        while text[end] != ")" or text[start:end].count("(") > text[start:end].count(")") + 1:
            end += 1
        text = f"{text[:start]}{text[start + 4 : end]}, axis=1, keepdims=True{text[end:]}"
    (want,) = interpret(read_text(text, arrays), arrays)
    return algsimp.simplify(text, arrays, budget="low")(**arrays), want


@pytest.mark.parametrize("text", dict.fromkeys(LEFT_SIDES.values()))
def test_each_stable_form(text):
    """The arctangent makes an infinity finite, so a wrong one cannot hide behind the fallback's last test."""
    have, want = on_grid(f"arctan({text})")
    np.testing.assert_allclose(have, want, atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "fmax(a - a*erf(x), 3)",
        "fmin(exp(x)/(exp(x) + exp(y)), 3)",
        "exp(1/x)/(exp(1/x) + exp(y))",
        "exp(-log(abs(gamma(x))))",
        "exp(-log(gamma(x)/gamma(y)))",
    ],
)
def test_infinities_that_are_computed_or_consumed(text):
    np.testing.assert_allclose(*on_grid(text), atol=1e-12)


def test_overflow_beside_an_infinity_still_gives_the_true_value():
    share = algsimp.jit(lambda a, b: np.exp(a) / (np.exp(a) + np.exp(b)))
    a, b = np.array([np.inf, 1000, 1000, -np.inf]), np.array([0, -np.inf, 999, -1000])
    np.testing.assert_allclose(share(a, b), [np.nan, 1, scipy.special.expit(1), 0])


@pytest.mark.parametrize("reduce", [np.mean, np.sum])
@pytest.mark.parametrize("multiply", [np.matmul, lambda w, m: np.einsum("i,ij->j", w, m)])
def test_an_infinity_meets_a_sum_that_cancels_in_a_matrix_product(reduce, multiply):
    """The order of the sum decides whether it is zero, and so whether the product is NaN."""

    def function(w, x):
        return multiply(w, reduce(x, axis=(2, 1)))

    x = np.random.default_rng(0).choice(np.float32([1e20, -1e20, 1]), (1, 12, 1, 200))
    w = np.float32([-np.inf])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(algsimp.jit(function)(w, x), function(w, x))
