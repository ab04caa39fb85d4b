"""Functions that are not formulas run their Python at every call, and are still fused."""

import collections
import contextlib
import itertools
import logging
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage

from algsimp import jit
from algsimp.calls.compiled import Compiled
from algsimp.lazy.trial import Trial
from tests.lazy.support import LARGE, assert_same, check, draw, native_calls

pytestmark = pytest.mark.usefixtures("no_trial")


def wave(x):
    return np.sin(x) * np.cos(2 * x) + x / 3


def validated(x):
    x = np.asarray(x, dtype=float)
    if negative := x[x < 0].tolist():
        raise ValueError(f"{len(negative)} are negative")
    return pd.Series(wave(x)) if isinstance(x, pd.Series) else wave(x)


def converges(a):
    root = a * 9.0
    while np.abs(root * root - a).max() > 1e-9:
        root = (root + a / root) / 2
    return root


def updates_its_argument(x):
    before = wave(x)
    x -= x.mean()
    x[0] = 7
    x[x > 0] = np.sqrt(x[x > 0])
    return before + x


def through_views(x):
    y = x * 2
    before, tail = y + 1, y[1:]
    tail *= 3
    y.flags.writeable = False
    return wave(before), y, tail


def logs(x):
    y = wave(x)
    logging.getLogger(__name__).debug("half way")
    with contextlib.suppress(KeyError):
        return y * 2


@pytest.mark.parametrize(
    "function",
    [
        validated, converges, updates_its_argument, through_views, logs,
        lambda x: wave(x) if int(x.sum()) else -x,
        lambda x: wave(x[np.argsort(x / 3)]),
        lambda x: wave(scipy.ndimage.gaussian_filter(x * 2, 1)),
        lambda x: wave(np.frombuffer(x * 2)) + len((x + 1).tolist()),
        lambda x: wave(np.vectorize(abs)(x - 1)),
        lambda x: collections.OrderedDict(a=x * 2 + x / 3),
    ],
)  # fmt: skip
def test_fusion_goes_on(function, counts):
    check(function, (draw(LARGE),), (draw(LARGE + 10, seed=1),))
    assert counts["lazy"] == 4


def test_validation_raises_at_any_call():
    with pytest.raises(ValueError, match="negative"):
        check(validated, (draw(),))(-draw())


def test_what_python_reads_in_mid_call_has_numpys_bits():
    x = np.arange(1.0, LARGE) * 49

    def function(x):
        quotient = x / 49 + 0 * x
        return np.floor(np.array(quotient.tolist())), np.searchsorted(quotient, quotient), int((x / 49)[0])

    jitted = jit(function)
    for _ in range(4):
        assert_same(jitted(x), function(x), exact=True)


def test_an_argument_that_is_changed_under_another_name():
    state = np.ones(LARGE)

    def refill():
        for k in range(3):
            state.fill(k)
            yield state

    def function(x):
        first = wave(x)
        state[:] = 5
        return first + wave(x) + sum(batch * 2 for batch in refill())

    want = function(state)
    state[:] = 1
    assert_same(jit(function)(state), want)


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: lambda x: x * 2 + rng.normal(size=x.shape),
        lambda rng: lambda x: x * rng.random() + np.random.rand(),
        lambda rng: lambda x: (rng.shuffle(y := x.reshape(-1, 2) * 2), y + 1)[1],
        lambda rng: (lambda ticks: lambda x: x * next(ticks))(itertools.count()),
    ],
)
def test_random_draws_are_numpys_own(make):
    def draws(wrap):
        np.random.seed(1)
        function = wrap(make(np.random.default_rng(1)))
        return [function(draw()) for _ in range(4)]

    assert_same(draws(jit), draws(lambda function: function))


def test_errors_that_the_function_traps():
    def with_errstate(x):
        before = 1 / (x - x[0])
        with np.errstate(divide="raise"):
            try:
                return 2 / (x - x[0])
            except FloatingPointError:
                return before

    def with_warnings(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return np.log(x - 1) * 2
            except RuntimeWarning:
                return x * 0

    with np.errstate(divide="ignore"):
        check(with_errstate, (draw(),), fused=False)
    check(with_warnings, (draw(),), fused=False)


def test_frames_are_the_functions_own():
    class Base:
        def scale(self, x):
            return x * 2

    class Derived(Base):
        def scale(self, x):
            y = super().scale(x)
            warnings.warn("look here", stacklevel=1)
            return y + 1, sorted(locals())

    with pytest.warns(UserWarning) as notes:
        check(Derived().scale, (draw(),), fused=False)
    assert len({(note.filename, note.lineno) for note in notes}) == 1


def test_text_that_the_function_runs_sees_real_arrays():
    def function(x):
        y = x * 2  # noqa: F841
        return eval("np.frombuffer(y)"), (x + 1).__class__

    assert jit(function)(draw())[1] is np.ndarray


def test_a_long_loop_reuses_one_body(counts):
    def steps(u, count):
        for k in range(count):
            u = u + (0.01 + k / 1e6) * (u - u * u)
        return u

    jitted = check(steps, (draw(LARGE), 300))
    result, kernels = native_calls(jitted, draw(LARGE), 1000)
    assert_same(result, steps(draw(LARGE), 1000))
    assert counts["compiled"] <= 6 and 20 < kernels < 100


def test_a_stencil_is_one_kernel_a_step(monkeypatch):
    def steps(a, b):
        for _ in range(50):
            b[1:-1, 1:-1] = 0.25 * (a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
            a, b = b, a
        return a

    jitted = check(steps, (draw((90, 90)), draw((90, 90))), fused=False, mode="exact")
    into, written = Compiled.into, []
    monkeypatch.setattr(Compiled, "into", lambda *args: written.append(into(*args)) or written[-1])
    jitted(draw((90, 90)), draw((90, 90)))
    assert written == [True] * 50


def whole(u, v, k):
    for _ in range(30):
        u += k * (v - u)
        v[1:] = v[:-1] * 0.5 + u[1:] / 4


def by_rows(u, v, k):
    rows = np.ones((30, len(u))) * u
    for n in range(29):
        rows[n + 1, 1:-1] = rows[n, 1:-1] + k * (rows[n, 2:] - 2 * rows[n, 1:-1] + rows[n, :-2])
    return rows


@pytest.mark.parametrize("function", [whole, by_rows])
def test_a_loops_stores_run_with_nothing_recorded(function, monkeypatch):
    jitted = check(function, (draw(), draw(seed=1), 0.25), (draw(), draw(), 0.1), fused=False, mode="exact")
    calls = []
    monkeypatch.setattr(Trial, "note_lazy", lambda _, execution, seconds: calls.append(execution))
    jitted(draw(), draw(), 0.2)
    assert calls[0].recorded < 20 and calls[0].stored_work > 30 * 40


def test_a_store_into_a_list_leaves_the_old_array_alone():
    def function(x):
        fields = [x]
        for _ in range(30):
            fields[0] = fields[0] * 0.5 + 1
            fields[0].sort()
        return fields

    check(function, (draw(),), fused=False)


def adds_in_place(x):
    x += np.log(1 + np.exp(x))


def fills_a_slice(x):
    out = np.zeros(len(x) + 1)
    out[1:] = x + np.log(1 + np.exp(x))
    return out


@pytest.mark.parametrize("function", [adds_in_place, fills_a_slice])
def test_what_is_stored_last_is_simplified(function):
    result = jit(function)(x := np.array([0.0, 1000.0]))
    assert (x if result is None else result)[-1] == 2000


def test_deep_recursion_is_not_one_program(counts):
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    check(lambda x, n: wave(x) * fibonacci(n), (draw(), 16))


def test_a_view_of_a_reshape_that_copies_shares_that_copy():
    def function(x, updates):
        flat = (x * 2).reshape(4, -1).T.ravel()
        rows = flat.reshape(2, -1)
        if updates:
            rows[0] = 0
        return flat, rows

    for updates in (False, True):
        assert np.shares_memory(*check(function, (draw(), updates), fused=False)(draw(), updates))
