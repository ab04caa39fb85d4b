"""Every operation that `jit` records for another library, against that library."""

import itertools
import operator

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import algsimp
from algsimp.ir.operators import ELEMENTWISE
from algsimp.lazy import libraries
from algsimp.lazy.libraries import dask_arrays, device_arrays, operands

pytestmark = [pytest.mark.filterwarnings("ignore::RuntimeWarning"), pytest.mark.usefixtures("no_trial")]

UNARY = [operator.neg, operator.invert, abs]
BINARY = sorted(operands.OPERATORS - {*UNARY, operator.abs}, key=lambda function: function.__name__)
# A ufunc that rounds compiles a kernel, so one stands for them all.
UFUNCS = [np.exp, np.power, *[record.ufunc for record in ELEMENTWISE if record.ufunc and not record.rounds]]
SCALARS = [0, 2, 3, 0.5, 0.3, True, np.float64(1.5), np.int64(3)]
EDGES = np.array([0, 1, -1, 0, 2, 7, -3, 0.5, np.nan, np.inf, -np.inf, 100])


def data(dtype, shift=0):
    values = np.roll(EDGES, shift)
    return (values if np.dtype(dtype).kind == "f" else np.nan_to_num(values, posinf=5, neginf=-5)).astype(
        dtype
    )


def calls(convert, dtypes, ufuncs=UFUNCS):
    """Each operator and ufunc, on each kind of operands."""
    arrays = [convert(data(dtype)) for dtype in dtypes]
    others = [convert(data(dtype, 3)) for dtype in dtypes]
    pairs = [*itertools.product(arrays, [*others, *SCALARS]), *itertools.product(SCALARS, arrays)]
    yield from itertools.product(UNARY + [f for f in ufuncs if f.nin == 1], zip(arrays))
    yield from itertools.product(BINARY, pairs)
    yield from itertools.product(
        [f for f in ufuncs if f.nin == 2], [*zip(arrays, others, strict=True), *pairs[::17]]
    )


def apply(function, *args):
    return function(*args)


def outcome(function, *args):
    try:
        result = function(*args)
        return result.compute(scheduler="sync") if isinstance(result, da.Array) else result
    except (TypeError, ValueError, OverflowError, NotImplementedError, RuntimeError):
        return None


def check(all_calls, assert_same, recorded):
    """Compares the calls that are recorded, and returns how many were. The library itself runs the others."""
    for function, args in all_calls:
        if libraries.unwrap(function, args, {}) is None:
            continue
        recorded.pop()
        have, want = outcome(algsimp.jit(apply), function, *args), outcome(function, *args)
        described = f"{function.__name__} of {[getattr(x, 'dtype', x) for x in args]}"
        assert type(have) is type(want), described
        try:
            if want is not None:
                assert_same(have, want)
        except AssertionError as error:
            raise AssertionError(described) from error
    return len(recorded)


def assert_same_bits(have, want):
    np.testing.assert_array_equal(np.asarray(have), np.asarray(want), strict=True)


def test_series(recorded):
    def series(values):
        return pd.Series(values, pd.RangeIndex(len(values))[::-1], name=values.dtype.kind)

    dtypes = ["float32", "int64", "uint8", "bool"]
    assert check(calls(series, dtypes), pd.testing.assert_series_equal, recorded) > 700


def test_frames(recorded):
    frames = calls(
        lambda values: pd.DataFrame(values.reshape(4, 3), columns=list("abc")), ["float32", "int64"]
    )
    frame, row = (
        pd.DataFrame(np.ones((2, 2)), columns=list("ab")),
        pd.Series({"a": 1.0, "b": 0.0}, name="row"),
    )
    mixed = itertools.product(BINARY, [(frame, row), (row, frame), (frame, np.eye(2))])
    assert check(itertools.chain(frames, mixed), pd.testing.assert_frame_equal, recorded) > 300


def test_data_arrays(recorded):
    def labelled(values):
        kind = values.dtype.kind
        return xr.DataArray(values, {kind: range(len(values))}, name=kind, attrs={"units": kind, kind: 1})

    def assert_same(have, want):
        xr.testing.assert_identical(have.copy(data=want.data), want)
        np.testing.assert_allclose(have, want, 1e-6, strict=True)

    assert check(calls(labelled, ["float32", "int16", "bool"]), assert_same, recorded) > 700


def test_datasets(recorded):
    def dataset(values):
        variables = {
            "p": ("x", values, {"units": values.dtype.kind}),
            "q": (("y", "z"), values.reshape(3, 4)),
        }
        return xr.Dataset(variables, {"y": [1, 2, 3]}, {"kind": values.dtype.kind})

    def assert_same(have, want):
        xr.testing.assert_identical(have.copy(data={name: x.data for name, x in want.items()}), want)
        for name in want:
            np.testing.assert_allclose(have[name], want[name], 1e-6, strict=True)

    some = itertools.islice(calls(dataset, ["float32", "int16"]), 0, None, 23)  # each compiles a kernel
    assert check(some, assert_same, recorded) > 20


def test_dask(recorded):
    def chunked(values):
        return da.from_array(values, 7)

    def assert_same(have, want):
        np.testing.assert_allclose(have, want, 1e-6, strict=True)

    some = itertools.islice(calls(chunked, ["float32", "int16"]), 0, None, 19)  # each compiles a kernel
    matrix = da.from_array(np.arange(9, dtype=np.int16).reshape(3, 3) * 99, 2)
    others = [
        *[(function, (matrix, 0)) for pair in dask_arrays.methods().items() for function in pair],
        *[(f, (x, x)) for f in (operator.matmul, np.matmul, np.outer) for x in (matrix, matrix / 2)],
        (np.trace, (matrix,)),
        (np.where, (matrix > 99, matrix, 0.5)),
        (np.clip, (matrix, 100, 200.5)),
    ]
    assert check(itertools.chain(some, others), assert_same, recorded) > 40


def own_calls(convert, is_own):
    """The library's operators, and those of its functions that are recorded."""
    yield from calls(convert, ["float32", "float64", "int32", "bool"], ufuncs=[])
    x = convert(data("float32"))
    yield operator.matmul, (convert(np.eye(3, dtype="float32") / 3), convert(np.ones(3, "float32")))
    yield from ((function, (x,)) for function in device_arrays.own_functions() if is_own(function))


def test_torch_values_and_gradients(recorded):
    torch = pytest.importorskip("torch")
    leaves = []

    def tensor(values):
        x = torch.tensor(values, device="cuda" if torch.cuda.is_available() else "cpu")
        leaves.extend([x.requires_grad_()] if x.is_floating_point() else [])
        return x

    def assert_same(have, want):
        assert_same_bits(have.detach().cpu(), want.detach().cpu())
        assert have.requires_grad == want.requires_grad
        if want.requires_grad:
            gradients = [torch.autograd.grad(x.sum(), leaves, materialize_grads=True) for x in (have, want)]
            torch.testing.assert_close(*gradients, equal_nan=True)

    chosen = own_calls(tensor, lambda function: "jax" not in str(getattr(function, "__module__", "")))
    assert check(chosen, assert_same, recorded) > 200


def test_jax_values_and_gradients(recorded):
    jax = pytest.importorskip("jax")
    every = own_calls(jax.numpy.asarray, lambda function: "jax" in str(getattr(function, "__module__", "")))
    chosen = [call for call in every if libraries.unwrap(*call, {})][::3]
    recorded.clear()

    def results(wrap, arrays):
        """In one compilation."""
        outputs = []
        for (function, args), given in zip(chosen, arrays, strict=True):
            filled = [arg if x is None else x for x, arg in zip(given, args, strict=True)]
            outputs.append(wrap(apply)(function, *filled))
        return outputs

    arrays = [[x if isinstance(x, jax.Array) else None for x in args] for _, args in chosen]

    def with_gradients(wrap):
        values, pull_back = jax.vjp(lambda arrays: results(wrap, arrays), arrays)
        ones = [np.ones(x.shape, x.dtype if x.dtype.kind == "f" else jax.float0) for x in values]
        return values, [x for x in jax.tree.leaves(pull_back(ones)) if x.dtype != jax.float0]

    have, want = (jax.jit(lambda wrap=wrap: with_gradients(wrap))() for wrap in (algsimp.jit, lambda f: f))
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, 1e-6, strict=True), have, want)
    assert len(recorded) == len(chosen) > 60


def test_cupy(recorded):
    cupy = pytest.importorskip("cupy")

    def assert_same(have, want):
        np.testing.assert_allclose(have.get(), want.get(), 1e-6, strict=True)

    assert (
        check(
            calls(cupy.asarray, ["float32"], [f for f in UFUNCS if hasattr(cupy, f.__name__)]),
            assert_same,
            recorded,
        )
        > 100
    )
