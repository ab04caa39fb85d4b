"""Habits of real code at which a stand-in for an array or a function could show."""

import collections
import ctypes
import dataclasses
import functools
import inspect
import sys
import types
import warnings
import weakref

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from algsimp import jit
from tests.lazy.support import LARGE, assert_same, check, draw, native_calls

pytestmark = pytest.mark.usefixtures("no_trial")


@dataclasses.dataclass(frozen=True)
class Layer:
    weights: np.ndarray

    def __call__(self, x):
        return x * self.weights[0] + 1


class Batches:
    """Each item is the same buffer, filled again."""

    def __init__(self, x):
        self.x, self.buffer = x, x.copy()

    def __getitem__(self, k):
        self.buffer[:] = self.x + (0, 1, 2)[k]
        return self.buffer


def calls_c(x):
    y, before = x * 2 + 1, x * 3 + 1
    ctypes.memset(y.ctypes.data, 0, 8)
    ctypes.memset(x.ctypes.data, 0, 8)
    return y, before


def calls_a_weak_reference(x):
    return weakref.ref(y := x * 2 + 1)() is y


def calls_an_object_with_no_hash(x):
    return Layer(np.ones(2))(x * 2)


def enumerates_a_refilled_buffer(x):
    return [batch * 2 + k for k, batch in enumerate(Batches(x))]


def reduces_a_refilled_buffer(x):
    return functools.reduce(lambda total, batch: total * 2 + batch, Batches(x))


def resumes_a_map_after_an_error(x):
    items = map(lambda k: 1 / k * x + 1, [0, 2])  # noqa: C417
    try:
        return next(items)
    except ZeroDivisionError:
        return next(items), isinstance(items, map)


def finds_an_array_in_a_list(x):
    y = x * 2 + 1
    collections.deque([items := [y, x]])
    found = items.index(y), items == [y, x], {"y": items[0]} == {"y": y}
    items.remove(y)
    return found, items


def asks_which_truth_value(x):
    return (x * 2 > 0).all() is np.True_, (x * 2 > 0).all() is np.False_


def grow(owner):
    owner.buffer.resize(len(owner.buffer) + 2, refcheck=sys.version_info < (3, 14))  # 3.14 miscounts


def resizes_in_place(x):
    grow(owner := types.SimpleNamespace(buffer=x * 2 + 1))
    return owner.buffer * 2 + 1


@pytest.mark.parametrize(
    "function",
    [
        calls_c,
        calls_a_weak_reference,
        calls_an_object_with_no_hash,
        enumerates_a_refilled_buffer,
        reduces_a_refilled_buffer,
        resumes_a_map_after_an_error,
        finds_an_array_in_a_list,
        asks_which_truth_value,
        resizes_in_place,
    ],
)
def test_it_does_what_the_plain_call_does(function):
    check(function, (draw(4 * LARGE),))


def fills_a_like(m):
    y = np.zeros_like(m)
    y[m > 1] = 2
    return y, np.full_like(m, 2) * 3


def updates_in_fortran_order(m):
    y = m * 2
    y += np.ones(m.shape)
    return y, y + 1


def updates_in_c_order(m):
    y = np.zeros(m.shape)
    y += m * 2
    return y, y + 1


def updates_a_product(m):
    y = m @ np.asfortranarray(np.ones((m.shape[1], 20)))
    y[y > 200] *= 2
    return y, y + 1


@pytest.mark.parametrize(
    "function", [fills_a_like, updates_in_fortran_order, updates_in_c_order, updates_a_product]
)
@pytest.mark.parametrize("view", [np.asarray, np.transpose])
def test_a_buffer_keeps_its_memory_order(function, view):
    jitted, m = jit(lambda m: function(view(m))), draw((150, 120))
    for given in (m, m.T, np.asfortranarray(m), m):
        have, want = jitted(given), function(view(given))
        assert_same(have, want)
        assert have[0].strides == want[0].strides


@pytest.mark.parametrize(
    "function", [lambda x: (x * 1j + 1).astype(float) * 2, lambda x: np.var(x[:0] * 2) + x]
)
def test_numpys_other_warnings_come_once_a_call(function):
    def messages(function):
        with warnings.catch_warnings(record=True) as notes, np.errstate(all="ignore"):
            warnings.simplefilter("always")
            for _ in range(2):
                function(draw(LARGE))
        return [str(note.message) for note in notes]

    assert messages(jit(function)) == messages(function) != []


def test_replaced_code_may_have_other_parameters():
    def function(x, a=2):
        return x * a + 1

    jitted, x = jit(function), draw()
    assert_same(jitted(x), x * 2 + 1)
    with pytest.raises(TypeError, match="takes from 1 to 2 positional arguments"):
        jitted(x, 2, 3)
    function.__code__ = (lambda t, shift, a: (t - shift) * a).__code__
    assert_same(jitted(x, 1, 3), (x - 1) * 3)
    assert_same(jitted(shift=4, t=x), (x - 4) * 2)
    jitted.__code__, jitted.__defaults__ = (lambda x, b: x / b + 1).__code__, (5,)
    assert_same((jitted(x, b=4), jitted(x)), (x / 4 + 1, x / 5 + 1))


def test_keywords_are_never_matched_to_replaced_codes_old_parameters():
    def function(x, a):
        return x * a + 1

    jitted, x = jit(function), draw()
    jitted(x=x, a=2.0)
    function.__code__ = (lambda a, x: x / a).__code__
    with pytest.raises(TypeError, match="parameter x has moved"):
        jitted(x=x, a=2.0)
    assert_same(jitted(x=x, a=2.0), x / 2)


softplus = jit(lambda x: np.log(1 + np.exp(x)))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.isfinite(softplus(x * 2)),
        lambda x: np.sort(softplus(x * 2)),
        lambda x: sorted(softplus(x * 2) + 1),
    ],
)
def test_another_jitted_function_keeps_its_stable_form(function):
    x = draw(300) * 400
    assert_same(jit(function)(x), function(x))


def test_it_has_the_functions_attributes():
    def function(x, a=2):
        function.calls += 1
        return x * a

    function.calls = 0
    (jitted := jit(function))(draw())
    assert jitted.calls == 1 and jitted.__code__.co_argcount == 2
    assert inspect.getfullargspec(jitted) == inspect.getfullargspec(function)


def test_a_call_builds_no_tuple_of_arguments():
    has_vectorcall = 1 << 11
    assert type(jit(abs)).__flags__ & has_vectorcall


def test_only_what_would_become_a_method_does():
    class Model:
        activation = jit(np.tanh)
        bound = jit(Layer(np.ones(2)).__call__)
        static = jit(staticmethod(lambda x: x + 1))

    model, x = Model(), draw()
    assert_same((model.activation(x), model.bound(x), model.static(x)), (np.tanh(x), x + 1, x + 1))


@pytest.mark.parametrize(
    ("function", "other", "is_fused"),
    [
        (lambda d: np.exp(d / 4) * d + 1, "int32", True),
        (lambda d: np.sqrt(d * 0.5) + d**2, "int64", True),
        (lambda d: d * 2 + 1, "int64", False),
        (lambda d: (d * 0.5 + 1, d > 1.5, d // 0.0), "float32", False),
        (lambda d: d * 0.5 + 1, "Int64", False),
    ],
)
def test_a_frame_of_mixed_dtypes_is_fused_once_all_columns_are_float64(function, other, is_fused):
    frame = pd.DataFrame({"a": draw(LARGE), "b": pd.Series(np.arange(LARGE) % 5, dtype=other)})
    jitted = jit(function)
    jitted(frame)
    (have, count), want = native_calls(jitted, frame), function(frame)
    for pair in zip(have, want, strict=True) if type(want) is tuple else [(have, want)]:
        pd.testing.assert_frame_equal(*pair, rtol=1e-12)
    assert bool(count) == is_fused


def relabels(x):
    y = x * 2 + 1
    x.attrs["units"] = "K"
    x["t"] = x["t"] + 1
    return y


def test_a_result_keeps_the_labels_that_its_operand_had():
    have, want = (f(xr.DataArray(draw(4), {"t": np.arange(4)})) for f in (jit(relabels), relabels))
    xr.testing.assert_allclose(have, want)
    assert have.attrs == want.attrs


def overwrites(x, data):
    y = x * 2 + 1
    data[:2] = 0
    z = x * 3 + 1
    data += 1
    return y, z


def test_a_write_to_the_memory_under_another_librarys_array_comes_in_order():
    def call(function):
        data = draw(4)
        return [x["a"].data for x in function(xr.Dataset({"a": ("t", data)}), data)]

    assert_same(call(jit(overwrites)), call(overwrites))


def test_autograd_reaches_a_value_on_the_way():
    torch = pytest.importorskip("torch")

    def returns_both(x):
        z = x * 2 + 1
        return z, z * z + 1

    def asks_in_mid_call(x):
        z = x * 2 + 1
        w = z * z + 1
        z.retain_grad()
        return z, w

    for function in (returns_both, asks_in_mid_call):
        z, w = jit(function)(x := torch.tensor([1.0, 2.0], requires_grad=True))
        assert [g.tolist() for g in torch.autograd.grad(w.sum(), [z, x])] == [[6, 10], [12, 20]]


@pytest.mark.parametrize("take", [np.take, np.take_along_axis, lambda x, k, axis: x.take(k, axis)])
def test_an_index_out_of_range_raises_though_its_result_is_unused(take):
    jitted = check(lambda x, k: (take(x * 2, k, 0), x * x + x)[1], (draw(4 * LARGE), np.arange(300)))
    with pytest.raises(IndexError):
        jitted(draw(4 * LARGE), np.arange(300) * LARGE)
