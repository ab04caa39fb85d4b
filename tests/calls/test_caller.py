"""A caller reads its program afresh where the arguments change what it means."""

import numpy as np
import pytest

import algsimp


@pytest.mark.parametrize("text", ["dot(v, M)", "dot(v[1:], M[1:])", "dot(dot(v, M), W) + 1"])
@pytest.mark.parametrize("inputs", [{"v": ("N",), "M": ("N", 3)}, {"v": (9,), "M": (9, 3)}])
def test_a_dot_that_turns_out_to_have_one_element_is_numpys(text, inputs):
    result = algsimp.simplify(text, inputs | {"W": (3, 3)})
    for length in (5, 5, 1, 2, 5, 1):
        values = {"v": np.zeros(length), "M": np.full((length, 3), np.nan), "W": np.ones((3, 3))}
        np.testing.assert_array_equal(result(**values), eval(text, {"dot": np.dot}, values))


def test_text_states_that_it_assumes_more_elements_only_where_that_matters():
    inputs = {"v": ("N",), "M": ("N", 3)}
    assert algsimp.simplify("dot(v, log(M))", inputs).conditions == (
        "no operand of dot has just one element",
    )
    assert not algsimp.simplify("dot(v, M)", inputs).conditions
