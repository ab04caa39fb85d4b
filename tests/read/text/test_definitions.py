"""Operators that a rule file defines."""

import numpy as np
import pytest

import algsimp


def test_a_body_may_need_its_operands_ranks():
    rules = """
    define unit(v) = v/norm(v, axis=-1, keepdims=True)
    define quadratic(A, x) = x @ solve(A, x)
    define spread(u, v) = trace(outer(unit(u), v)) + einsum("i,i", u, v)
    """
    u, matrix = np.array([3.0, 4.0]), np.diag([1.0, 2.0])
    result = algsimp.simplify("unit(u), quadratic(M, u), spread(u, u)", {"u": u, "M": matrix}, rules=rules)
    np.testing.assert_allclose(np.hstack(result(u, matrix)), [0.6, 0.8, 17, 30])


def test_a_fault_in_such_a_body_is_named():
    with pytest.raises(algsimp.AlgsimpError, match="nope is not a known function"):
        algsimp.simplify("x", rules="define f(A) = nope(inv(A))")


def test_a_call_on_python_numbers_promotes_as_its_body_does():
    result = algsimp.simplify(
        "cube(0.5)*y", {"y": algsimp.Spec(3, "float32")}, rules="define cube(x) = x*x*x"
    )
    np.testing.assert_array_equal(result(np.ones(3, "float32")), np.full(3, 0.125, "float32"), strict=True)


def test_a_fault_in_a_call_is_named():
    with pytest.raises(algsimp.AlgsimpError, match="column 1: in f: this needs the number of axes"):
        algsimp.simplify("f(x)", rules="define f(A) = inv(A)")
