import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sympy as sp
import xarray as xr
from distributed import Client, LocalCluster

import algsimp

pytestmark = pytest.mark.filterwarnings("ignore:the operands are aligned")


def formula(a, b):
    return np.exp(a) * 2 - a * b


def expression():
    a, b = sp.symbols("a b")
    return (a, b), 2 * sp.exp(a) - a * b


@pytest.fixture(params=["jit", "result", "evaluate", "lambdify"])
def function(request):
    return {
        "jit": lambda: algsimp.jit(formula),
        "result": lambda: algsimp.simplify("exp(a)*2 - a*b"),
        "evaluate": lambda: lambda a, b: algsimp.evaluate("exp(a)*2 - a*b"),
        "lambdify": lambda: algsimp.lambdify(*expression()),
    }[request.param]()


SERIES = pd.Series([0.1, 0.2, 0.3], list("cab"), name="s")
FRAME = pd.DataFrame([[1.0, 2], [3, 4]], [10, 20], list("ab"))
MIXED = FRAME.astype({"a": "float32"})
GRID = xr.DataArray(np.arange(6.0).reshape(2, 3), {"y": [1, 2], "x": [10, 20, 30]}, name="t")
ROW = xr.DataArray([1.0, 2, 3], {"x": [30, 20, 40]}, name="t")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (SERIES, 2.0),
        (SERIES, SERIES[1:].rename("other")),
        (np.ones(3), SERIES),
        (FRAME, FRAME.iloc[::-1, :1]),
        (FRAME, SERIES),
        (MIXED, 2),
        (MIXED, MIXED),
    ],
)
def test_pandas(function, a, b):
    want = formula(a, b)
    (pd.testing.assert_series_equal if want.ndim == 1 else pd.testing.assert_frame_equal)(
        function(a, b), want
    )


@pytest.mark.parametrize(
    ("a", "b"), [(GRID, ROW), (ROW, GRID.T), (GRID.y * 0.5, GRID.x), (GRID, 2), (GRID.to_dataset(), GRID.x)]
)
def test_xarray(function, a, b):
    have, want = function(a, b), formula(a, b)
    xr.testing.assert_allclose(have, want)
    assert getattr(have, "name", None) == getattr(want, "name", None)


def test_each_output_aligns_only_what_it_reads():
    doubled, total = algsimp.simplify("(2*a, a + b)")(ROW, GRID)
    xr.testing.assert_identical(doubled, 2 * ROW)
    xr.testing.assert_identical(total, ROW + GRID)


def test_labels_follow_reductions_and_are_dropped_where_they_would_lie():
    result = algsimp.simplify("(a - mean(a, axis=0), sum(a, axis=1), a.T, a[::-1])")
    centred, total, turned, flipped = result(GRID)
    xr.testing.assert_allclose(centred, GRID - GRID.mean("y"))
    xr.testing.assert_identical(total, GRID.sum("x"))
    xr.testing.assert_identical(turned, GRID.T)
    assert type(flipped) is np.ndarray
    pd.testing.assert_series_equal(result(FRAME)[1], FRAME.sum(axis=1))


def test_a_jitted_mean_skips_missing_values_as_pandas_does():
    series = pd.Series([1.0, np.nan, 3.0])
    pd.testing.assert_series_equal(algsimp.jit(lambda s: s - s.mean())(series), series - 2)


def test_a_nullable_dtype_is_not_lost():
    series = pd.Series([1, None], dtype="Int64")
    pd.testing.assert_series_equal(algsimp.jit(lambda s: s + 1)(series), series + 1)
    with pytest.raises(algsimp.AlgsimpError, match="Int64"):
        algsimp.simplify("s + 1")(series)


def refuse(*args, **keywords):
    raise AssertionError("something was computed")


A, B = np.random.default_rng(0).normal(size=(2, 7, 6))


@pytest.mark.parametrize("b", [da.from_array(B, (4, 5)), da.from_array(B[:, :1], 2), B[0], 1.5])
def test_dask_stays_lazy(function, b):
    with dask.config.set(scheduler=refuse):
        lazy = function(da.from_array(A, 3), b)
    np.testing.assert_allclose(lazy.compute(), formula(A, np.asarray(b)), 1e-12, strict=True)


def test_dask_runs_one_guarded_kernel_per_chunk():
    x = da.from_array(np.array([0.0, 1, np.inf, 2]), 2)
    ratio, _ = algsimp.simplify("(x*x/x + sin(x)*0, exp(x) + 1)")(x)
    assert len(ratio.dask) - len(x.dask) == 2 * x.npartitions  # the kernel, and the pick of one output
    np.testing.assert_array_equal(ratio.compute(), [np.nan, 1, np.nan, 2])


def test_dask_with_reductions():
    result = algsimp.simplify(
        "u = exp(a - max(a, axis=1, keepdims=True))\n(u/sum(u, axis=1, keepdims=True), 2*a[::-1] @ a.T)"
    )
    for have, want in zip(dask.compute(*result(da.from_array(A, 3))), result(A), strict=True):
        np.testing.assert_allclose(have, want, 1e-12, strict=True)


def test_xarray_over_dask(function):
    lazy = function(GRID.chunk(x=2), ROW)
    assert isinstance(lazy.data, da.Array)
    xr.testing.assert_allclose(lazy.compute(), formula(GRID, ROW))


def test_a_cluster_of_two_processes():
    lazy = algsimp.jit(lambda a, b: formula(a, b))(da.from_array(A, 2), da.from_array(B, 2))
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster):
        np.testing.assert_allclose(lazy.compute(), formula(A, B), 1e-12)


def test_torch_is_differentiable(function):
    torch = pytest.importorskip("torch")
    a = torch.tensor([0.5, 1.0], requires_grad=True)
    for b in (3.0, torch.full((2,), 3.0), np.full(2, 3, np.float32)):
        output = function(a, b)
        assert output.dtype == torch.float32
        torch.testing.assert_close(torch.autograd.grad(output.sum(), a)[0], 2 * a.detach().exp() - 3)
    assert function(a.to("meta"), 2.0).device.type == "meta"


def test_jax_is_differentiable(function):
    jax = pytest.importorskip("jax")
    assert jax.jit(jax.grad(lambda a: function(a, 3.0)))(0.5) == pytest.approx(2 * np.exp(0.5) - 3, rel=1e-5)


def test_only_rewrites_that_need_no_guard_are_used():
    xp = pytest.importorskip("array_api_strict")
    with np.errstate(invalid="ignore"):
        ratio = algsimp.simplify("x/x")(xp.asarray([0.0, 2.0]))
    np.testing.assert_array_equal(np.from_dlpack(ratio), [np.nan, 1])


def test_declared_ranges_are_not_trusted_where_no_guard_runs():
    xp = pytest.importorskip("array_api_strict")
    result = algsimp.simplify("abs(x) + sum(abs(x))", {"x": algsimp.Spec((2,), range=(1, 2))})
    for convert in (xp.asarray, da.asarray):
        assert np.asarray(result(convert(np.array([-1.0, -2.0])))).tolist() == [4, 5]


@pytest.mark.parametrize(("text", "slope"), [("log(1 + exp(x))", 0.5), ("log(sigmoid(x))", 0.5)])
def test_gradients_are_right_at_zero(text, slope):
    jax = pytest.importorskip("jax")
    assert jax.grad(algsimp.simplify(text))(0.0) == slope


def test_the_mask_of_a_dask_array_is_not_lost():
    masked = da.ma.masked_greater(da.from_array(np.array([1.0, 2, 999]), 2), 100)
    assert algsimp.jit(lambda x: (x * 2).mean())(masked).compute() == 3
    with pytest.raises(algsimp.AlgsimpError, match="masked"):
        algsimp.simplify("x*2")(masked)


@pytest.mark.parametrize(("dtype", "total"), [("int8", -80), ("bool", True)])
def test_a_dask_product_keeps_its_dtype(dtype, total):
    lazy = algsimp.simplify("x @ y")(da.from_array(np.full(4, 100, dtype), 2), np.full(4, 3, dtype))
    np.testing.assert_array_equal(lazy.compute(), np.array(total, dtype), strict=True)


@pytest.mark.parametrize(
    "plain",
    [
        lambda a, b: (a > 0) * b,
        lambda a, b: a / len(a) + b,
        lambda a, b: a * np.asarray(b),
        lambda a, b: a * np.where(b > 0.15, 1, 0),
        lambda a, b: a + 1 if isinstance(a, pd.Series) else a,
    ],
)
@pytest.mark.parametrize("other", [SERIES[::-1], SERIES.set_axis(list("abz"))])
def test_jit_aligns_no_sooner_than_pandas_would(plain, other):
    pd.testing.assert_series_equal(algsimp.jit(plain)(SERIES, other), plain(SERIES, other))


def test_jit_gives_a_coordinate_its_own_length():
    def plain(grid, x):
        return grid * x / len(x)

    xr.testing.assert_allclose(algsimp.jit(plain)(GRID, GRID.x), plain(GRID, GRID.x))


def test_columns_of_mixed_dtypes_align_only_with_what_is_read():
    doubled, _ = algsimp.simplify("(d*2, d - s)")(MIXED, pd.Series({"a": 1.0, "c": 2.0}))
    pd.testing.assert_frame_equal(doubled, MIXED * 2)


def test_a_frame_of_mixed_dtypes_has_its_own_size():
    np.testing.assert_allclose(algsimp.simplify("d/d.size")(MIXED), MIXED / 4)


def test_a_dataset_keeps_the_variables_that_an_unread_one_lacks():
    data = xr.Dataset({"p": ("x", [1.0]), "q": ("x", [2.0])})
    doubled, total = algsimp.simplify("(d*2, d + other)")(data, data[["p"]])
    xr.testing.assert_identical(doubled, data * 2)
    xr.testing.assert_identical(total, data + data[["p"]])


@pytest.mark.parametrize(
    "text",
    [
        "(trace(a.T @ b), diag(a), diag(b[0]) + eye(6), vecdot(a, b), kron(a[:2], b[:2]))",
        "(einsum('ij,ik,jk->i', a, b, b[:6]), inv(a[:6]), solve(a[1:], b[0]), logsumexp(a, axis=1), sort(a))",
    ],
)
def test_linear_algebra_and_opaque_calls_on_dask(text):
    result = algsimp.simplify(text, {"a": A, "b": B})
    with dask.config.set(scheduler=refuse):
        lazy = result(da.from_array(A, 3), da.from_array(B, 4))
    for have, want in zip(dask.compute(*lazy), result(A, B), strict=True):
        np.testing.assert_allclose(have, want, 1e-10, 1e-12, strict=True)


@pytest.mark.parametrize(("text", "x"), [("exp(x) - 1", -50.0), ("1/(1 + exp(-x))", 50.0)])
def test_a_stable_form_keeps_the_gradient_in_the_tail(text, x):
    torch = pytest.importorskip("torch")
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    algsimp.simplify(text)(x).backward()
    assert x.grad.item() == pytest.approx(np.exp(-50), rel=1e-12, abs=0)


SQUARE = np.arange(1.0, 10).reshape(3, 3)
TABLE = pd.DataFrame(SQUARE, list("pqr"), list("abc"))


@pytest.mark.parametrize(
    ("text", "a", "b"),
    [
        ("sum(a) + sum(b)", SERIES, SERIES[1:]),
        ("a - mean(a) + b", ROW, GRID),
        ("a[0] + b[0]", SERIES, SERIES[::-1]),
        ("outer(a, b)", SERIES, SERIES.set_axis(list("xyz"))),
        ("a @ b", TABLE, TABLE.T),
        ("a @ b", xr.DataArray(SQUARE, dims=["i", "j"]), xr.DataArray(SQUARE, dims=["j", "i"])),
    ],
)
def test_a_result_refuses_what_aligning_would_change(text, a, b):
    with pytest.raises(algsimp.AlgsimpError, match="labels differ"):
        algsimp.simplify(text, {"a": a.shape, "b": b.shape[-a.ndim :]})(a, b)


@pytest.mark.parametrize(
    ("text", "a", "b", "want"),
    [
        ("a @ b", TABLE, SERIES, TABLE @ SERIES),
        ("a @ b", TABLE.set_axis(list("abc")), TABLE.set_axis(list("abc")), SQUARE @ SQUARE),
        ("sum(a*b, axis=1)", TABLE, SERIES, (TABLE * SERIES).sum(axis=1)),
        ("sum(a) + sum(b)", SERIES, SERIES[::-1], 2 * SERIES.sum()),
        ("(a - mean(a))*b", GRID.y * 1.0, GRID.x * 1.0, (GRID.y - GRID.y.mean()) * GRID.x),
    ],
)
def test_a_result_aligns_where_the_library_would_too(text, a, b, want):
    shapes = {"a": ("n",) * a.ndim, "b": ("n",) * b.ndim}
    np.testing.assert_allclose(algsimp.simplify(text, shapes)(a, b), want)


def test_a_stable_form_keeps_the_second_derivative_at_zero():
    torch = pytest.importorskip("torch")
    result = algsimp.simplify("log(cosh(x))")
    assert result(torch.tensor(1000.0)).isfinite()
    assert torch.autograd.functional.hessian(result, torch.tensor(0.0)).item() == pytest.approx(1)
