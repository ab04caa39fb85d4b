"""Grids, covariances and averages have NumPy's values, and tensor algebra sees through their common forms."""

import numpy as np
import pytest

import algsimp

RANDOM = np.random.default_rng(0)
SHAPES = {"A": (90, 70), "W": (70, 70), "x": (90,), "y": (70,)}
ARRAYS = {name: RANDOM.uniform(0.5, 2, shape) for name, shape in SHAPES.items()}
ARRAYS["F"] = ARRAYS["A"].astype("float32")


def run(text, **options):
    arrays = {name: ARRAYS[name] for name in compile(text, "", "eval").co_names if name in ARRAYS}
    result = algsimp.simplify(text, arrays, **options)
    exec(result.source(), scope := {})
    return (
        result,
        [scope["simplified"](**arrays), result(**arrays)],
        eval(text, {**vars(np), "np": np}, arrays),
    )


@pytest.mark.parametrize("mode", ["exact", "safe"])
@pytest.mark.parametrize(
    "text",
    [
        "tile(x, (3, 1))", "tile(x[:, None], 4)", "tile(x, 2)", "tile(x, 1)", "repeat(x[None], 3, 0)",
        "x[:, None].repeat(3, axis=-1)", "repeat(x, 2)", "meshgrid(x, y)[1]", "meshgrid(x, y, y[:3])[0]",
        "meshgrid(x, y, indexing='ij')[0]", "meshgrid(x, y, sparse=True)[0]", "cov(A)",
        "cov(F, rowvar=False)", "cov(A, bias=True)", "cov(A, ddof=3)", "cov(x)", "cov(x, x)", "average(A)",
        "average(A, 0, x)", "average(F, axis=-1, weights=y)", "average(A, 1, F)", "average(A, weights=F)",
        "average(A, (0, 1))", "rot90(A)", "rot90(A, -2, (1, 0))", "split(A, [3, -4, 2], 1)[1]",
        "vsplit(A, 2)[1]", "array_split(x, 7)[6]", "array_split(x, 7)[0]", "hsplit(x, [5])[0]",
        "np.subtract.outer(x, A[:2])", "np.maximum.outer(F[0], y)", "np.add.outer(x, 2)",
        "trapezoid(A, dx=0.01)", "trapezoid(A[:1], axis=0)", "trapezoid(x, x/100)", "ascontiguousarray(A.T)",
    ],
)  # fmt: skip
def test_values_are_numpys_in_new_arrays(text, mode):
    _, values, want = run(text, mode=mode)
    for have in values:
        np.testing.assert_allclose(have, want, rtol=0, atol=1e-13 * (mode == "safe"), strict=True)
        assert not np.ndim(have) or have.flags.writeable
        assert not any(np.shares_memory(have, x) for x in ARRAYS.values())


@pytest.mark.parametrize(
    "text",
    [
        "sum(tile(x[:, None], (1, 70))*A, axis=0)", "repeat(y[None], 90, axis=0) @ W", "diag(cov(A))",
        "sum(exp(-meshgrid(x, y)[0]**2 - meshgrid(x, y)[1]**2))", "average(A @ W, axis=0, weights=x)",
    ],
)  # fmt: skip
def test_tensor_algebra_sees_through_them(text):
    result, values, want = run(text)
    assert not any(node.attr("function") for node in result.program.nodes())
    assert result.cost_after < result.cost_before
    for have in values:
        np.testing.assert_allclose(have, want, rtol=1e-12)


@pytest.mark.parametrize("text", ["average(A @ W, axis=0, weights=x)", "exp(average(x, weights=x))"])
def test_a_call_raises_where_the_weights_add_up_to_zero(text):
    values = {"A": np.ones((4, 50)), "W": np.ones((50, 60)), "x": np.array([1.0, 2, 3, 4])}
    result = algsimp.simplify(text, values)
    assert "average" in str(result) or "sum(x) != 0" in result.conditions
    for _ in range(2):
        result(**values)
        for weights in ([1.0, -1, 2, -2], [0.0] * 4):
            with pytest.raises(ZeroDivisionError):
                result(**values | {"x": np.array(weights)})


def test_jit_separates_a_grid():
    def mass(x, y):
        X, Y = np.meshgrid(x, y)
        return np.sum(np.exp(-(X**2) - Y**2))

    x, y, jitted = RANDOM.random(400), RANDOM.random(300), algsimp.jit(mass)
    assert jitted(x, y) == pytest.approx(mass(x, y), rel=1e-13)
    assert "[300, 400]" not in jitted.explain(x, y).split("After")[1]
