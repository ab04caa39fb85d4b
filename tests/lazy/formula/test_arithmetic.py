"""Formulas skip their Python, and keep the meaning of Python's and NumPy's arithmetic."""

import math

import numpy as np
import pytest
import scipy.special

from algsimp import jit, keep
from tests.lazy.support import assert_same, check, draw

pytestmark = pytest.mark.usefixtures("no_trial")
BIG = (200, 100)


def masked(x):
    y = np.zeros_like(x)
    y[x > 1] = np.log(x[x > 1]) * 2
    y[~(x > 1)] -= 3
    return y


def in_place(x):
    y = alias = x * 2
    y += 1
    np.divide(1, y, out=y, where=y > 3)
    return alias


def tolerant(x):
    with np.errstate(invalid="ignore"):
        y = np.arccos(np.atleast_1d(x) / 4)
    try:
        y.name = "angle"
    except AttributeError:
        y = y * 2
    return y if isinstance(y, np.ndarray) and not np.isscalar(y) else None


def by_positions(x):
    y, places = np.array(x, dtype=float), np.where(x > 1)
    y[places] = y[places] / np.sqrt(x[places])
    return y


class Ellipse:
    def __init__(self, a, b):
        self.flattening = (a - b) / a

    def radius(self, angle):
        return 1 - self.flattening * np.sin(angle) ** 2


def horner(x):
    y = 0
    for k, c in enumerate([1.0, 2.0, 3.0]):
        y = y * x + c * k
    return y


@pytest.mark.parametrize(
    "function",
    [
        masked, in_place, tolerant, horner, by_positions,
        lambda x: Ellipse(3.0, x.max()).radius(x),
        lambda x: np.select([x < 1, x < 2], [x * 2, np.sqrt(x)], 5.0),
        lambda x: np.piecewise(x, [x < 1, x > 2], [lambda v: v * v, np.exp, 2.0]),
        lambda x: np.where(np.isclose(x, 1.5, atol=0.3), 0, x),
        lambda x: np.broadcast_arrays(x * 2, x.sum()),
        lambda x: sum(x**k for k in range(3)) * keep(x + 1),
        lambda x: np.sort(np.exp(x) * 2) + np.cumsum(x),
        lambda x: scipy.special.gammaln(x + 1) * scipy.special.j0(x),
        lambda x: float(np.sum(x * x)),
        lambda x: np.add.reduce(x) + np.linspace(0, 1, len(x)),
        lambda x: (x, x[1:], x + 1, np.ones(3), x[x > 1]),
        lambda x: np.array([x[1], -np.sin(x[0]) * x[2]]),
        lambda x: x[1:] - x[:-1] * np.finfo(x.dtype).eps,
    ],
)  # fmt: skip
def test_what_counts_as_a_formula(function, counts):
    check(function, (draw(),), (draw(seed=1),))
    assert (counts["traced"], counts["lazy"]) == (1, 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.diag(a.T @ a),
        lambda a: np.einsum("ii->i", a.T @ a),
        lambda a: np.einsum("ij,ik->j", a, a),
        lambda a: np.linalg.solve(a.T @ a + np.eye(100), a[0] * 2),
        lambda a: np.tanh(a @ a.T)[-1],
        lambda a: a.dot(a.T).dot(a).dot(a[0]),
        lambda a: np.log(np.diag(np.linalg.cholesky(a.T @ a + np.eye(100)))) * 2,
    ],
)
def test_tensor_algebra_is_traced(function, counts):
    x = draw(BIG) / 100
    have, want = jit(function)(x), function(x)
    np.testing.assert_allclose(have, want, rtol=1e-9)
    assert have.flags.writeable == want.flags.writeable
    assert have.base is None or have.base.nbytes <= 2 * have.nbytes  # nothing else was computed
    assert (counts["traced"], counts["lazy"]) == (1, 0) and counts["compiled"]


def test_a_helper_with_a_loop_does_not_make_a_long_loop(counts):
    def total(*parts):
        return sum(part for part in parts)

    check(
        eval("lambda x: " + " + ".join(f"total(x * {k}, x, 1)" for k in range(90)), {"total": total}),
        (draw(),),
    )
    assert not counts["lazy"]


def test_new_numbers_and_lengths_neither_trace_nor_compile(counts):
    def function(x, a, n):
        return np.exp(-a * x) * math.sqrt(abs(a)) + x.std() / max(n, 1)

    jitted = check(function, (draw(), 0.5, 2))
    before = counts.copy()
    for k in range(2, 12):
        assert_same(jitted(x := draw(k * 7), k / 4, k), function(x, k / 4, k))
    assert counts == before


def test_a_function_that_reads_the_length_is_not_compiled_again(counts):
    jitted = check(lambda x: np.arange(x.size) * x + np.ones(x.shape), (draw(20),))
    before = counts["compiled"]
    for n in (30, 33):
        assert_same(jitted(x := draw(n)), np.arange(n) * x + 1)
    assert counts["compiled"] == before


def test_a_literal_extent_does_not_follow_a_length():
    check(lambda p: (p[:, None] * np.full(3, 1 / 3)).sum(-1), (draw(3),), (draw(6),))


def test_branches_and_loops_on_numbers(counts):
    def function(x, t, n, axis):
        for _ in range(n):
            x = x * t if t > 0 else x - t
        return x.sum(axis=axis)

    x = draw((3, 4))
    check(function, (x, 1.5, 2, 0), (x, 2.5, 2, 0), (x, np.float64(-1), 2, 0), (x, 1.5, 3, 1))
    assert (counts["traced"], counts["lazy"]) == (3, 0)


def test_python_numbers_keep_pythons_arithmetic():
    check(lambda x, n: x * (n**n % 7) / (n - 1), (draw(), 3), (draw(), 5))
    check(lambda x, a: x * a**0.5, (draw(), 4.0), (draw(), -4.0), fused=False)
    check(lambda x, n: x + n, (draw(), 1), (draw(), 2**63), (draw(), 2**80), fused=False)
    check(lambda x, a: (x * 2, abs(a), divmod(a, 2.0)), (draw(), -4.0))
    with pytest.raises(ZeroDivisionError):
        check(lambda x, a: x * (1 / a), (draw(), 2.0))(draw(), 0.0)
    with pytest.raises(OverflowError):
        check(lambda x, a: x * a**2, (draw(), 2.0))(draw(), 1e200)


def test_an_integer_that_does_not_fit_is_numpys_error():
    with pytest.raises(OverflowError):
        check(lambda x, n: x + n, (draw(dtype="uint8"), 200))(draw(dtype="uint8"), 300)
    with pytest.raises(ValueError, match="negative integer powers"):
        check(lambda x, n: x**n, (draw(dtype="int64"), 3))(draw(dtype="int64"), -1)


def test_types_look_as_they_are():
    jitted = jit(lambda x, a: x * (2 if type(a) is float and type(x * a) is np.ndarray else 3))
    assert [jitted(np.ones(2), a)[0] for a in (1.0, 1, np.float64(1))] == [2, 3, 3]
    check(
        lambda x, k: x * (2 if hasattr(k, "__len__") else 3), (draw(), np.float64(2)), (draw(), np.array(2.0))
    )
    check(lambda x: (np.where(x > 0, x, 0.0), np.sqrt(x), x * 2), (2.0,))


def test_results_share_what_numpys_share_and_nothing_else():
    def function(x):
        y = x * 2
        return x * 1, x * 1, x.copy(), np.linspace(0, 1, 3), y, y[1:], x[::2]

    jitted, x = jit(function), draw()
    first, second = jitted(x), jitted(x)
    arrays = [x, *first[:5], *second[:5]]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert np.shares_memory(*second[4:6]) and np.shares_memory(second[6], x)


def test_a_failing_solve_is_the_functions_to_handle():
    def function(a):
        try:
            return np.linalg.inv(a * 2) * 2
        except np.linalg.LinAlgError:
            return a * 0

    def tests_only(a):
        np.linalg.inv(a)
        return a * 2

    check(function, (np.eye(2),), (np.zeros((2, 2)),), (np.eye(2),), fused=False)
    with pytest.raises(np.linalg.LinAlgError):
        check(tests_only, (np.eye(2),), fused=False)(np.zeros((2, 2)))


def test_a_trap_set_by_the_caller_is_obeyed():
    with np.errstate(divide="ignore"):
        jitted = check(lambda x: 1 / (x - x[0]) + 1, (draw(),))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(draw())


def validated(x):
    if np.any(x < 0) or float(x.max()) > 100:
        raise ValueError("out of range")
    return np.sqrt(x) * 2 if x.sum() > 30 else -x


def test_checks_of_the_data_join_the_program(counts):
    jitted = check(validated, (draw(),), (draw(seed=1),))
    for bad in (-draw(), draw() * 100) * 3:
        with pytest.raises(ValueError, match="out of range"):
            jitted(bad)
    before = counts.copy()
    assert_same(jitted(draw(50)), validated(draw(50)))
    assert counts == before


def test_data_that_goes_both_ways_ends_the_speculation():
    jitted = check(validated, (draw(),), (draw() / 10,), (draw(),), fused=False)
    assert "its data sends it different ways" in jitted.explain(draw())
