import re

import numpy as np

from algsimp import jit
from tests.lazy.support import LARGE, draw


def normalized(x):
    if np.any(x < 0):
        raise ValueError("negative")
    order = np.argsort(x * 2)
    x /= x.sum()
    return np.log(1 + np.exp(x[order]))


def test_each_line_says_what_became_of_it():
    text = jit(normalized).explain(x := draw(LARGE))
    np.testing.assert_array_equal(x, draw(LARGE))
    assert text.startswith("Its Python runs at every call, because it leaves argsort to NumPy")
    for pattern in (
        r"line \d+: if np.any\(x < 0\):\n    fused: less, any\n    computed here: a branch needs the value",
        r"line \d+: order = .*\n    fused: multiply\n    left to NumPy: argsort \(it has no fused form\)",
        r"line \d+: return .*\n(    .*\n)*    fused: exp, add, log",
    ):
        assert re.search(pattern, text), text


def test_a_formula_shows_its_program():
    text = jit(lambda x, a: np.exp(x) * np.exp(a * x)).explain(draw(), 2.0)
    assert text.startswith("A formula") and "fused: exp, multiply" in text
    assert "x: float64[40]" in text
    assert text.partition("After")[2].partition("Rules")[0].count("exp") == 1


def test_a_function_that_is_not_fused_says_why():
    assert jit(np.sort).explain(draw()) == "Runs as written, in NumPy: it has nothing to fuse."
