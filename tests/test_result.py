import pickle

import numpy as np
import pytest
import sympy

import algsimp
from algsimp import AlgsimpError, Spec

F32 = Spec((4,), "float32")
X = np.arange(1, 5, dtype=np.float32)


def tenth(x, a):
    return x * 0.1 + a


def same(have, want):
    np.testing.assert_allclose(have, want, rtol=8 * np.finfo(np.result_type(want, 1.0)).eps, strict=True)


def test_arguments_go_by_position_or_by_name():
    result = algsimp.simplify("x - 2*self", {"x": F32, "self": F32})
    for _ in range(2):
        same(result(X, X), -X)
        same(result(self=3 * X, x=X), -5 * X)
        same(result(X, self=0 * X), X)


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((X,), {}, "y is missing"),
        ((X, X, X), {}, "3 arguments"),
        ((X,), {"x": X}, "x was given twice"),
        ((X,), {"z": X}, "z is unknown"),
        ((X, X[:3]), {}, "do not broadcast"),
        ((X, X.astype("m8[s]")), {}, "y: timedelta64.* is not supported"),
        ((X, "a"), {}, "y: .* is not supported"),
        ((X, [[1], [2, 3]]), {}, "rows of one length"),
        ((X, np.ma.array(X)), {}, "MaskedArray"),
        ((X, 10**30), {}, "64 bits"),
    ],
)
def test_bad_arguments(args, named, message):
    with pytest.raises(AlgsimpError, match=message):
        algsimp.simplify("x + y")(*args, **named)


@pytest.mark.parametrize("program", ["x*0.1 + a", tenth])
def test_other_types_are_read_afresh(program):
    result = algsimp.simplify(program, {"x": F32, "a": F32})
    grid = np.arange(6.0).reshape(2, 3)
    cases = [(X, X), (grid, grid[0]), (X, 2.5), (X, 2), (X, np.float64(2)), (np.arange(3), 1), (X[:2], X[:2])]
    for x, a in cases * 2:
        same(result(x, a), tenth(x, a))
    same(result([1, 2], 0.5), np.array([0.6, 0.7]))
    assert result(10.0, 1.0) == 2.0


def test_new_lengths_are_checked_against_constants_and_indices():
    result = algsimp.simplify("x*w + x[2]", {"x": F32}, constants={"w": np.ones(4)})
    same(result(np.ones(4)), np.full(4, 2.0))
    with pytest.raises(AlgsimpError, match="do not broadcast"):
        result(np.ones(5))


def test_an_extent_is_not_frozen():
    result = algsimp.simplify("x/x.shape[0]", {"x": F32})
    for n in (4, 5, 8):
        same(result(np.ones(n)), np.full(n, 1 / n))


def test_a_python_integer_for_a_float_does_not_wrap_around():
    assert algsimp.simplify("x**30")(10) == pytest.approx(1e30)


def test_constants_are_copied():
    w = np.ones(4)
    result = algsimp.simplify("x*w", {"x": (4,)}, constants={"w": w})
    w[:] = 2
    same(result(X), X.astype(float))


@pytest.mark.parametrize("program", ["x*0.1 + a", tenth])
def test_pickling(program):
    result = algsimp.simplify(program, {"x": F32, "a": F32})
    result(X, X)
    again = pickle.loads(pickle.dumps(result))
    assert (str(again), again.source()) == (str(result), result.source())
    same(again(np.ones(2), 1.0), np.full(2, 1.1))


def test_a_pickled_lambda_keeps_its_declared_types():
    again = pickle.loads(pickle.dumps(algsimp.simplify(lambda x: x + 1, {"x": F32})))
    same(again(X), X + 1)
    with pytest.raises(AlgsimpError, match="could not be pickled"):
        again(np.ones(2))


def test_explain():
    report = algsimp.simplify("a @ b", {"a": Spec((10, 20), range=(0, 1)), "b": (20, 30)}).explain()
    assert "a: float64[10, 20] in [0, 1]" in report
    assert "a @ b  # float64[10, 30]" in report
    assert ["multiply-adds", "6,000", "6,000"] in [line.split() for line in report.splitlines()]
    assert all(word in report for word in ("cost", "2,400", "Rules", "Conditions", "Stopped"))


def test_other_things_are_no_program():
    with pytest.raises(AlgsimpError, match="not int"):
        algsimp.simplify(3)


@pytest.mark.parametrize("mode", ["exact", "safe", "fast"])
def test_a_domain_is_watched_behind_a_matrix_product(mode):
    x, y = np.random.default_rng(0).uniform(1, 2, (2, 4, 17))
    result = algsimp.simplify("x @ sqrt(sin(x)*y + y).T", {"x": x, "y": y}, mode=mode)
    np.testing.assert_allclose(result(x, y), x @ np.sqrt(np.sin(x) * y + y).T, rtol=1e-14)


def test_a_python_integer_never_wraps_into_a_narrow_dtype():
    pixels, clipped, added = (
        np.full(2, 200, "uint8"),
        *map(algsimp.simplify, ["clip(x, 0, n)", "x + (n + 1)"]),
    )
    assert [clipped(pixels, n).tolist() for n in (100, 256, 100)] == [[100, 100], [200, 200], [100, 100]]
    assert added(pixels, 4).tolist() == [205, 205]
    with pytest.raises(algsimp.AlgsimpError, match="256"):
        added(pixels, 255)


@pytest.mark.parametrize(("text", "length"), [("x[5]", 2), ("x.reshape(-1, 2)", 3), ("max(x)", 0)])
def test_an_extent_that_does_not_suit_the_program(text, length):
    with pytest.raises(algsimp.AlgsimpError, match="cannot run on these arguments"):
        algsimp.simplify(text, {"x": ("n",)})(np.ones(length))


def test_a_program_too_deep_for_sympy():
    with pytest.raises(algsimp.AlgsimpError, match="too deeply"):
        algsimp.simplify("sin(" * 2000 + "x" + ")" * 2000).to_sympy()


def test_a_singular_matrix_raises_numpys_error():
    result = algsimp.simplify("inv(A) @ b", {"A": (2, 2), "b": (2,)})
    with pytest.raises(np.linalg.LinAlgError):
        result(np.zeros((2, 2)), np.ones(2))


@pytest.mark.parametrize("text", ["1/x + 1/y", "A*T**beta*exp(-E/(8.314462*T))"])
def test_the_shortest_answer_is_no_longer_than_the_program(text):
    result = algsimp.simplify(text, cost="size")
    assert (str(result), result.conditions) == (text, ())


def test_the_shortest_answer_is_still_stable():
    assert str(algsimp.simplify("log(1 + exp(x))", cost="size")) == "logaddexp(x, 0)"
    assert str(algsimp.simplify("inv(A) @ b", {"A": (2, 2), "b": (2,)}, cost="size")) == "solve(A, b)"


@pytest.mark.parametrize("text", ["log(p*exp(x) + q*exp(y))", "exp(x)/(exp(x) + exp(y))"])
def test_sympy_gets_the_formula_and_not_its_shifts(text):
    result = algsimp.simplify(text)
    assert "where" in result.source()
    assert result.to_sympy() == sympy.sympify(text)


def test_borrowing_another_outputs_product_is_a_condition():
    result = algsimp.simplify("a/b/c, b*c", dict.fromkeys("abc", Spec((100,), "float32")))
    assert result.cost_after < result.cost_before and "regrouped" in result.conditions[0]
