import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from algsimp import Spec
from algsimp.analysis.facts import FactTable
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text

UNARY = """- abs square sqrt cbrt exp expm1 log log1p sin cos tan arcsin arccos arctan sinh cosh tanh erf
floor sum mean"""
BINARY = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "{} ** {}", "hypot({}, {})", "maximum({}, {})",
          "logaddexp({}, {})", "arctan2({}, {})", "{} % {}", "fmin({}, {})"]  # fmt: skip
TEXTS = st.recursive(
    st.sampled_from(["x", "y", "x", "y", "(x*0 + 2)", "(y*0 - 3)"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(UNARY.split()), inner)
        | st.builds(lambda form, a, b: f"({form.format(a, b)})", st.sampled_from(BINARY), inner, inner)
    ),
    max_leaves=5,
)
ENDS = st.sampled_from([-1e30, -700, -3, -1, -0.1, 0, 1e-30, 0.1, 1, 2, 50, 1e4, 1e30])
RANGES = st.tuples(ENDS, ENDS).map(sorted)


def facts_of(text, **inputs):
    program = read_text(text, inputs)
    return FactTable(program.inputs)[program.outputs[0]]


@settings(max_examples=600, derandomize=True, deadline=None)
@given(TEXTS, RANGES, RANGES, st.sampled_from(["float32", "float64"]))
def test_every_value_lies_within_its_facts(text, x_range, y_range, dtype):
    ranges = {"x": x_range, "y": y_range}
    program = read_text(text, {name: Spec((9, 9), dtype, bounds) for name, bounds in ranges.items()})
    axes = [np.clip([*np.linspace(*bounds, 5), 0.0, 1, -1, 1.5707], *bounds) for bounds in ranges.values()]
    arrays = dict(zip(ranges, np.array(np.meshgrid(*axes), dtype), strict=True))
    [values] = interpret(program, arrays)
    facts = FactTable(program.inputs)[program.outputs[0]]
    known = values[~np.isnan(values)].astype(float)
    assert ((facts.low <= known) & (known <= facts.high)).all()
    assert facts.nan or known.size == values.size


@pytest.mark.parametrize("text", ["x**2", "exp(x)", "abs(x) + 1", "maximum(x, 0)", "cosh(x)", "x*x"])
def test_signs_need_no_range(text):
    assert facts_of(text).low >= 0


def test_a_branch_adds_no_fact():
    assert facts_of("where(x > 0, x, x)").low == -np.inf


def test_integers_that_may_wrap_can_be_anything():
    small, large = (facts_of("n * n", n=Spec((), "int8", (0, top))) for top in (11, 12))
    assert (small.low, small.high, large.low) == (0, 121, -128)


def test_a_max_shift_is_not_positive():
    assert facts_of("x - max(x, axis=0, keepdims=True)", x=(3, 3)).high == 0
    assert facts_of("x - max(x, axis=1)", x=(3, 3)).high > 0


def test_a_sum_of_squares_is_not_negative_however_it_is_written():
    for text in ("v @ v", "vecdot(A, A)", "einsum('ij,ij->', A, A)"):
        assert facts_of(text, v=(3,), A=(3, 3)).low == 0
    for text in ("A @ A", "einsum('ij,ji->', A, A)"):
        assert facts_of(text, A=(3, 3)).low < 0
