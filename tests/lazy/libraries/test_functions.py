"""Whole functions under `jit`, on other libraries' arrays."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import algsimp

SERIES = pd.Series([0.1, np.nan, 0.3, 4], list("cabd"), name="s")
LAT, LON = xr.DataArray([1.0, 2.0], {"lat": [5, 6]}), xr.DataArray([3.0, 5.0], {"lon": [7, 8]}, name="x")
GRID = (LAT * LON).assign_attrs(units="K", scale=1).assign_coords(level=3).rename("t")


def renamed(s):
    result = np.cos(s) * 2 + 1
    result.name = "angle"
    return result * 2 + s.rename("angle")


def updated(s):
    s = s.copy()
    before = s * 2 + 1
    s.iloc[0] = 7
    before += s * 3
    return before


@pytest.mark.parametrize(
    "function",
    [
        renamed,
        updated,
        lambda s: (s * 2 + 1) - (s * 2).mean(),
        lambda s: (s * 2 > 0.4) * s[::-1] + 1,
        lambda s: s * 2 + s.set_axis(list("abyz")) * 3,
        lambda s: s * 2 + s.rename_axis("key") * 3,
        lambda s: (s * 2).astype("float32") * np.sqrt(2) + 1,
        lambda s: (s * 9).fillna(0).astype(int) // (s > 1).astype(int),
        lambda s: pd.Series(np.where(s * 2 > 1, s, 0.0)) * 2,
        lambda s: (s * 2 + 1 if isinstance(s * 2, pd.Series) else s).astype("Float64") * 2,
        lambda s: pd.concat([s * 2 + 1, s * s]) / s.size,
    ],
)
def test_pandas(function, recorded):
    pd.testing.assert_series_equal(algsimp.jit(function)(SERIES), function(SERIES))
    assert recorded


def test_pandas_metadata_and_subclasses_stay_with_pandas(recorded):
    class Celsius(pd.Series):
        def __mul__(self, other):
            return "no product of temperatures"

    tagged = SERIES.copy()
    tagged.attrs["units"] = "m"
    double = algsimp.jit(lambda s: s * 2)
    assert double(tagged).attrs == {"units": "m"} and double(Celsius([1.0])) == "no product of temperatures"
    assert not recorded


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("keep_attrs", ["default", False])
@pytest.mark.parametrize(
    "function",
    [
        lambda lat, lon, grid: lon * 2 * np.exp(lat) + grid,
        lambda lat, lon, grid: (lat * np.array([1.0, 100.0]) + lon * 2, grid.T * 2 - lat),
        lambda lat, lon, grid: grid * 2 + grid.assign_attrs(units="C") - grid,
        lambda lat, lon, grid: (x := grid * 2 - (other := grid.assign_coords(level=4)), x + other, x + grid),
        lambda lat, lon, grid: (grid * 2)[0] + np.sqrt(grid * lat[::-1]) + lat[:1],
        lambda lat, lon, grid: -(grid * 2 - (grid * 2).mean("lon")) / len(lon),
    ],
)
def test_xarray(function, keep_attrs, chunked, recorded):
    args = (LAT, LON, GRID.chunk(lat=1) if chunked else GRID)
    with xr.set_options(keep_attrs=keep_attrs):
        results = [x if isinstance(x := f(*args), tuple) else (x,) for f in (algsimp.jit(function), function)]
    for have, want in zip(*results, strict=True):
        assert (have.dims, type(have.data)) == (want.dims, type(want.data))
        xr.testing.assert_allclose(have, want)
        xr.testing.assert_identical(have.copy(data=want.data), want)
    assert recorded


@pytest.mark.parametrize("keep_attrs", ["default", False])
@pytest.mark.parametrize(
    "function",
    [
        lambda d, e: np.sqrt(d * 2 + e * e) - 1,
        lambda d, e: (-d * 2 > e) * abs(d),
        lambda d, e: d * 2 + e[["t"]] * 3,
        lambda d, e: d * 2 + e.isel(lon=[1]) - (d * 2)["t"],
        lambda d, e: d * 2 + e.assign(row=e.row.astype("float32")).chunk() * e.chunk(),
    ],
)
def test_datasets(function, keep_attrs, recorded):
    first = xr.Dataset({"t": GRID, "row": LON, "total": ((), 2.0)}, attrs={"title": "first", "year": 1})
    second = (first + 1).assign_attrs(title="second").assign(t=GRID.assign_attrs(units="C"))
    with xr.set_options(keep_attrs=keep_attrs):
        have, want = algsimp.jit(function)(first, second), function(first, second)
    xr.testing.assert_allclose(have, want)
    assert have.dtypes == want.dtypes and have.chunksizes == want.chunksizes
    xr.testing.assert_identical(have.copy(data={name: x.data for name, x in want.items()}), want)
    assert recorded or not keep_attrs


@pytest.mark.parametrize(
    "function",
    [lambda d: np.sqrt(d * 2 + 1) * d, lambda d: (d * 3 - 1) // 2, lambda d: (d * 2 > 3) * 1.5 + d**2],
)
def test_a_dataset_of_mixed_dtypes_is_fused(function, recorded):
    dtypes = {"a": "float32", "b": "int64", "c": "float64", "d": "float32"}
    data = xr.Dataset({name: LON.astype(dtype) for name, dtype in dtypes.items()})
    have, want = algsimp.jit(function)(data), function(data)
    xr.testing.assert_allclose(have, want)
    assert list(have.dtypes.items()) == list(want.dtypes.items()) and len(recorded) >= 3


def test_a_negative_power_of_integers_raises_as_in_the_library():
    with pytest.raises(ValueError, match="negative integer powers"):
        algsimp.jit(lambda s: s ** (s - 2) + 1)(pd.Series([1, 2]))


def test_dask_fuses_between_its_own_operations_and_stays_lazy():
    def function(x):
        y = np.exp(x * 2) * x + x / 3
        return np.sqrt(y.cumsum(0) * 2 + 1) - y.sum(axis=0), np.trace(x @ x.T)

    def refuse(*args, **keywords):
        raise AssertionError("something was computed")

    x = da.from_array(np.linspace(0, 1, 36).reshape(6, 6), 3)
    with dask.config.set(scheduler=refuse):
        have, want = algsimp.jit(function)(x), function(x)
    assert len(have[0].dask.layers) < len(want[0].dask.layers)
    for one, other in zip(dask.compute(*have), dask.compute(*want), strict=True):
        np.testing.assert_allclose(one, other, 1e-12, strict=True)


def test_torch_keeps_its_methods_modes_and_updates(recorded):
    torch = pytest.importorskip("torch")

    def function(x):
        with torch.no_grad():
            scale = x * 2 + 1
        y = x * scale
        y[0] *= 3
        spread = (y * 2).var(0) + (y * 2).max(0)[0] + torch.arange(2) / 4
        return (y * y) @ y.transpose(-2, -1) + spread + x.clip(1, 4) * torch.tensor(2.0, dtype=torch.float64)

    x = torch.tensor([[1.0, 2.0], [4.0, 5.0]], requires_grad=True)
    have, want = algsimp.jit(function)(x), function(x)
    torch.testing.assert_close(have, want)
    torch.testing.assert_close(*[torch.autograd.grad(y.sum(), x) for y in (have, want)])
    assert recorded


def numpy_code(x):
    x = np.asarray(x)
    return np.sum(np.where(x > 0, np.log(1 + np.exp(x)), 0.0))


def test_numpy_functions_run_in_torch_with_gradients():
    torch = pytest.importorskip("torch")
    x = torch.tensor([-1.0, 1000.0], requires_grad=True)
    (total := algsimp.jit(numpy_code)(x)).backward()
    assert (total.item(), x.grad.tolist()) == (1000, [0, 1])
    with pytest.raises(algsimp.AlgsimpError, match="bfloat16"):
        algsimp.jit(lambda x: np.exp(x))(x.bfloat16())


def test_numpy_functions_run_in_jax_with_gradients():
    jax = pytest.importorskip("jax")
    total, gradient = jax.jit(jax.value_and_grad(algsimp.jit(numpy_code)))(jax.numpy.array([-1.0, 1000.0]))
    assert (total.item(), gradient.tolist()) == (1000, [0, 1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.exp(x) * 2,
        lambda x: np.exp(x * 2) + x,
        lambda x: np.where(x * 2 > 3, x, 0),
        lambda x: np.asarray(x * 2 + 1),
        lambda x: np.isnan(x * 2),
        lambda x: np.clip(x * 2, 0, 3),
    ],
)
def test_numpy_functions_give_the_plain_calls_type(library, function):
    x = pytest.importorskip(library).asarray([1.0, 2.0])
    have, want = algsimp.jit(function)(x), function(x)
    assert (type(have), have.dtype) == (type(want), want.dtype)
    np.testing.assert_allclose(have, want, 1e-6)


def test_jax_keeps_its_own_promotion():
    jnp = pytest.importorskip("jax.numpy")

    def function(x, n):
        return x * 2 * n + jnp.asarray(0.5) * x.astype(jnp.float16), n / 2, jnp.exp(x * 2) * np.float64(2)

    args = jnp.ones(3), jnp.arange(3)
    for have, want in zip(algsimp.jit(function)(*args), function(*args), strict=True):
        np.testing.assert_allclose(have, want, 1e-6, strict=True)


def test_unrelated_arrays_of_several_libraries():
    torch = pytest.importorskip("torch")
    args = torch.ones(3), da.ones(3), np.ones(300), pd.Series(np.ones(3))
    results = algsimp.jit(lambda *arrays: [x * 2 + 1 for x in arrays])(*args)
    assert list(map(type, results)) == list(map(type, args)) and all(float(x[0]) == 3 for x in results)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_torch_compile_of_a_function_that_calls_algsimp():
    torch = pytest.importorskip("torch")
    result, jitted = algsimp.simplify("log(1 + exp(x))"), algsimp.jit(lambda x: x * x * 3 + 1)

    def function(x):
        return jitted(result(x * 2)) + torch.from_numpy(result(x.numpy()))

    torch.testing.assert_close(
        torch.compile(function, backend="eager")(torch.ones(3)), function(torch.ones(3))
    )


@pytest.mark.parametrize("is_dataset", [False, True])
@pytest.mark.parametrize(
    "text", ["a*2 + 1, -a", "np.exp(a)*2, a*a + a", "(t := a*a + a), t*2 + 1", "np.add(a, 1)*2, 1 - a*a"]
)
def test_xarray_results_share_the_coordinates_that_plain_ones_share(text, is_dataset):
    a = xr.DataArray(np.linspace(0, 1, 6000), {"x": ("x", np.arange(6000), {"units": "m"})}, name="v")
    a = a.to_dataset() if is_dataset else a

    def sharing(function):
        attrs = [x.coords.variables["x"].attrs for x in (a, *function(a))]
        return [[one is other for one in attrs] for other in attrs]

    function = eval(f"lambda a: ({text})", {"np": np})
    assert sharing(algsimp.jit(function)) == sharing(function)
