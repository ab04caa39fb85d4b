"""Ways in which scientific packages write their arithmetic, each of which must stay one formula."""

import builtins
import copy
import itertools
import sys
import types
import warnings

import numpy as np
import pytest

from algsimp import jit
from tests.lazy.support import LARGE, assert_same, check, draw, native_calls

pytestmark = pytest.mark.usefixtures("no_trial")


def fills_channels(m):
    out = np.empty_like(m)
    out[:, 0], out[..., 1], out[:, -1] = np.exp(m[:, 1]), m[:, 0] + 1, 3
    return out


def updates_a_channel(m):
    out = m + 1
    out[..., 0] *= 2
    out[:, 1:] -= out[:, :1]
    return out


def keeps_views_of_what_it_updates(m):
    out = m * 2
    first, copied = out[:, 0], out[:, 0] + 1
    out[:, ::-2] = m[:, :2]
    out += 1
    first /= 4
    return out, first, copied


def fills_matrices(m):
    out = np.zeros((len(m), 2, 2))
    out[:, 0, 0] = out[:, 1, 1] = np.cos(m[:, 0])
    out[:, 0, 1] = np.sin(m[:, 0])
    return out


def fills_whole(m):
    out = np.empty(m.shape)
    out.fill(2)
    return out * m + 1


def checks_a_selection(m):
    if np.any(m[m > 1] < 1) or not (m[m < 1] < 1).all() or not np.all(m[m < 0]):
        raise ValueError
    return m * 2 + 1


def counts_a_selection(m):
    if len(m[m < 0]) > 0 or not np.nonzero(m > 1)[0].size:
        raise ValueError
    return m / m[m > 1].size + 1, len(m[m > 2])


def imports(m):
    import numpy.linalg
    from numpy import exp

    from . import support

    return exp(m) * numpy.exp(-m * m) / support.LARGE


def checks_that_it_is_finite(m):
    return np.asarray_chkfinite(m) * 2 + 1


FORMULAS = [
    fills_channels,
    updates_a_channel,
    keeps_views_of_what_it_updates,
    fills_matrices,
    fills_whole,
    checks_a_selection,
    counts_a_selection,
    imports,
    lambda m: np.average(np.exp(m), axis=0) + np.average(m * 2, weights=m),
    lambda m: np.ascontiguousarray(m.T) * 2 + np.array(m.T, ndmin=1),
    checks_that_it_is_finite,
    lambda m: np.exp(np.subtract.outer(m[:, 0], m[0])),
    lambda m: np.polynomial.polynomial.polyval(m, [1, 2, 3]),
    lambda m: copy.deepcopy(m) * copy.copy(m + 1),
    lambda m: m.max()[..., None] * np.atleast_1d(m.min()) * m,
    pytest.param(
        lambda m: np.append(m * 2 + 1, m),
        marks=pytest.mark.skipif(
            np.lib.NumpyVersion(np.__version__) >= "2.6.0", reason="it needs real arrays"
        ),
    ),
    lambda m: np.array([np.asarray(2.0), m.max()])[1] * m,
]


@pytest.mark.parametrize("function", FORMULAS)
def test_is_a_formula(function, counts):
    check(function, [draw((40, 3))])
    assert not counts["lazy"]


@pytest.mark.parametrize("function", FORMULAS[:7])
def test_is_the_same_on_lazy_arrays(function):
    calls = []
    check(lambda m: (calls.append(1), function(m))[1], [draw((LARGE, 3))])


@pytest.mark.parametrize("function", [updates_a_channel, lambda m: np.ascontiguousarray(m * 2 + 1)])
def test_keeps_numpys_layout(function):
    jitted = jit(function)
    for m in (draw((40, 3)), draw((3, 40)).T, draw((80, 3))[::2]):
        assert_same(have := jitted(m), want := function(m))
        assert have.strides == want.strides


def test_a_result_has_the_order_of_its_own_operands():
    def function(m):
        return np.ones(m.shape) * 2, m * 2 + 1

    assert [x.flags.c_contiguous for x in jit(function)(draw((3, 2, 40)).T)] == [True, False]


def test_a_view_that_is_returned_still_shares_its_memory():
    out, first, _ = jit(keeps_views_of_what_it_updates)(draw((40, 3)))
    assert np.shares_memory(out, first)


def test_a_contiguous_argument_is_not_copied():
    jitted, x = jit(lambda x: (np.ascontiguousarray(x), x * 2 + 1)), draw()
    assert jitted(x)[0] is x
    assert not np.shares_memory(jitted(x[::2])[0], x)


@pytest.mark.parametrize(
    ("key", "value"),
    list(itertools.product([3, (..., 3), (0, 0, 0), (..., True), (..., False)], [1, 1j, np.ones(7)])),
)
def test_an_odd_assignment_does_what_numpy_does(key, value):
    def function(m):
        out = m * 2 + 1
        try:
            out[key] = value
        except (IndexError, TypeError, ValueError) as error:
            return repr(error)
        return out

    check(function, [draw((40, 3))], fused=False)


@pytest.mark.parametrize("key", [False, True, (0, False)])
def test_a_boolean_index_adds_an_axis(key):
    check(lambda m: (m * 2 + 1)[key], [draw((40, 3))], fused=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda m: (m * 2).sum(True),
        lambda m: (m * 2).mean(axis=[0, 1]),
        lambda m: (m * 2).reshape(True, -1),
        lambda m: np.zeros((True, 40, 3)) * m,
    ],
)
def test_axes_and_extents_that_numpy_refuses_raise(function):
    with pytest.raises(TypeError, match="integer"):
        jit(function)(draw((40, 3)))


def test_a_variance_of_too_few_elements_warns():
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        jit(lambda m: np.std(m * 2, 1, ddof=1))(draw((40, 1)))


def test_a_copy_of_a_broadcast_has_numpys_order():
    assert jit(lambda x: np.copy(np.broadcast_to(x * 2, (2, 40))) + 1)(draw()).flags.f_contiguous


def test_later_data_still_raises():
    average, finite = jit(lambda x, w: np.average(x * 2, weights=w)), jit(checks_that_it_is_finite)
    average(draw(), draw()), finite(draw())
    with pytest.raises(ZeroDivisionError):
        average(draw(), np.zeros(40))
    with pytest.raises(ValueError, match="infs"):
        finite(np.full(40, np.inf))


def test_an_integer_from_nan_raises():
    jitted = check(lambda x: int(np.asarray(x.sum())) * x + 1, [draw(LARGE)], fused=False)
    with pytest.raises(ValueError, match="NaN"):
        jitted(np.full(LARGE, np.nan))


def test_an_empty_array_gives_numpys_warning():
    jitted = check(lambda x: np.var(x * 2), [draw()])
    with np.errstate(all="ignore"), pytest.warns(RuntimeWarning, match="Degrees of freedom"):
        jitted(np.ones(0))


def test_an_import_does_not_go_stale(monkeypatch):
    def function(x):
        from made_up import scale

        return x * scale + 1

    def load(**members):
        monkeypatch.setitem(sys.modules, "made_up", module := types.ModuleType("made_up"))
        vars(module).update(members)
        return module

    def refuse(name, *args, real=builtins.__import__, **keywords):
        return real(name.replace("made_up", "absent_module"), *args, **keywords)

    jitted, x, module = jit(function), draw(), load(scale=2)
    for change in (lambda: None, lambda: setattr(module, "scale", 3), lambda: load(scale=4)):
        change()
        assert_same(jitted(x), function(x))
    with monkeypatch.context() as patch, pytest.raises(ModuleNotFoundError):
        patch.setattr(builtins, "__import__", refuse)
        jitted(x)
    load()
    with pytest.raises(ImportError, match="cannot import name 'scale'"):
        jitted(x)


def test_a_call_after_the_first_import_is_a_formula(monkeypatch, counts):
    def function(x):
        import colorsys

        return x * colorsys.ONE_THIRD + 1

    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    check(function, [draw()], [draw()])
    assert counts["lazy"] == 1


def test_an_error_filter_for_another_warning_does_not_stop_fusion():
    def function(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error", np.exceptions.ComplexWarning)
            x = np.asarray(x, float)
        return np.exp(x) * 2 + 1

    assert native_calls(jit(function), draw(LARGE))[1]
