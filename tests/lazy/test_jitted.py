"""The jitted function as an object: its parameters, its kinds of argument, and its use from threads."""

import functools
import gc
import pickle
import threading
import warnings
import weakref

import numpy as np
import pytest

from algsimp import AlgsimpError, jit
from algsimp.lazy.jitted import SCRIPTS_KEPT
from tests.lazy.functions import Pair
from tests.lazy.support import LARGE, assert_same, check, draw, native_calls


def test_every_kind_of_parameter():
    def function(x, /, y, scale=2.0, *more, shift=1, flag=True, **named):
        return (x + y) * scale + (shift if flag else -shift) + sum(more) + named.get("x", 0)

    jitted, x = jit(function), draw()
    for args, keywords in [
        ((x, x), {}), ((x,), {"y": 3}), ((x, x, 0.5, x, 2), {}), ((x, x), {"flag": False, "shift": x}),
        ((x, x), {"x": x}), ((x, x), {"other": x}),
    ] * 2:  # fmt: skip
        result, kernels = native_calls(jitted, *args, **keywords)
        assert_same(result, function(*args, **keywords))
        assert kernels == 1
    with pytest.raises(TypeError, match="missing 1 required positional argument: 'y'"):
        jitted(x)


def test_parameters_may_have_the_names_of_generated_code():
    check(lambda _0, _1, type, script, v0: _0 * _1 + type * script - v0, (draw(), 2, 3.0, 4, draw()))


def test_containers_in_and_out():
    def function(pair, table):
        return {"sum": pair.first + table["a"][0], "rest": [Pair(pair.second * 2, None), 3]}

    check(function, (Pair(draw(), draw()), {"a": [2.0]}), (Pair(draw(), 1.5), {"b": 1, "a": [draw(), 2]}))


@pytest.mark.parametrize("scale", [2, True, np.float64(2), np.float32(2), np.int8(2), np.array(2.0)])
def test_scalars_promote_as_in_numpy(scale):
    check(lambda x, a: x * a, (draw(dtype="float32"), 1.5), (draw(dtype="float32"), scale))


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda x: x[::-2, 1::3],
        lambda x: x[:0],
        lambda x: x.astype(">f8"),
        lambda x: np.broadcast_to(x[0], (5, 9)),
    ],
)
def test_any_layout(view):
    jitted = jit(function := lambda x: (np.exp(x) * x, x.sum(axis=0) + 1))
    for x in (draw((6, 9)), view(draw((6, 9)))) * 2:
        assert_same(jitted(x), function(x))


def test_shapes_that_do_not_broadcast_are_numpys_error():
    jitted = check(lambda x, y: x + y, (draw(5), draw(5)), (draw(5), draw(1)), (draw((2, 5)), draw(5)))
    with pytest.raises(ValueError, match="broadcast"):
        jitted(draw(5), draw(6))
    with pytest.raises(IndexError):
        check(lambda x: x[2] * x, (draw(5),))(draw(2))


def test_masks_and_subclasses_survive():
    class Metres(np.ndarray):
        pass

    hidden = np.ma.masked_greater(draw(), 2)
    jitted = check(lambda x: np.sqrt(x) + 1, (draw(),))
    np.testing.assert_array_equal(jitted(hidden).mask, hidden.mask)
    assert type(jitted(draw().view(Metres))) is Metres
    for function in (lambda x: x * 2 * hidden + 1, lambda x: hidden * (x * 2) + 1):
        for result in map(jit(function), [draw()] * 2):
            np.testing.assert_array_equal(result.mask, hidden.mask)


def softplus(x, beta=1.0):
    return np.log(1 + np.exp(beta * x)) / beta


def validated(x):
    if len(x[np.isnan(x)]):
        raise ValueError("NaN")
    return softplus(np.asarray(x))


@pytest.mark.parametrize("function", [softplus, validated, lambda x: np.sort(softplus(x))])
def test_stable_forms_hold_at_every_call_however_small(function):
    jitted, x = jit(function), np.array([-40.0, 0.0, 1000.0])
    for _ in range(12):
        np.testing.assert_allclose(jitted(x), [np.exp(-40), np.log(2), 1000], rtol=1e-14)


def test_stable_forms_hold_for_numbers():
    assert_same(jit(softplus)(1000.0), np.float64(1000))


@jit(mode="exact")
def decorated(x, power=2):
    """Its own words."""
    return x**power / 3


class Model:
    def __init__(self):
        self.weight = 2.0

    @jit
    def predict(self, x):
        return x * self.weight + 1


def test_decorated_functions_and_methods():
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")
    np.testing.assert_array_equal(decorated(draw()), draw() ** 2 / 3)
    assert_same(Model().predict(draw()), draw() * 2 + 1)
    model = Model()
    check(lambda x: model.predict(x + 1) * np.sin(x), (draw(),))
    check(lambda x: decorated(x + 1) * np.sin(x), (draw(),), fused=False)
    check(lambda x: jit(lambda a: a * x)(2), (draw(),), fused=False)
    check(functools.partial(softplus, beta=2.0), (draw(),))
    check(np.hypot, (draw(), draw()))


@pytest.mark.parametrize("jitted", [decorated, jit(softplus), Model().predict])
def test_pickling(jitted):
    assert_same(pickle.loads(pickle.dumps(jitted))(draw()), jitted(draw()))


def test_scripts_are_bounded():
    jitted = jit(lambda x: x * len(x))
    for n in range(3, 3 + 2 * SCRIPTS_KEPT):
        jitted(draw(n))
    assert len(jitted._scripts) <= SCRIPTS_KEPT


@pytest.mark.usefixtures("no_trial")
@pytest.mark.parametrize("has_effects", [False, True])
def test_threads(has_effects):
    results, wrong = [], []

    def function(x):
        y = np.zeros_like(x)
        y[x > 1] = np.log(x[x > 1]) * 2
        if has_effects:
            results.append(y + 1)
        return y

    def work(seed):
        for n in range(5, 45):
            x = draw(n, ("float32", "float64")[seed % 2], seed)
            wrong.append(not np.allclose(jitted(x), np.where(x > 1, np.log(x) * 2, 0)))

    jitted, threads = jit(function), [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 160
    assert list(map(type, results)) == [np.ndarray] * 160 * has_effects


def test_the_process_is_left_as_it_was():
    def state():
        return gc.isenabled(), np.geterr(), list(warnings.filters), np.asarray, validated.__code__

    seen, before = [], state()
    jit(lambda x: (validated(x), seen.append(state())))(draw(LARGE))
    assert seen == [before] == [state()]


@pytest.mark.parametrize("function", [softplus, validated])
def test_a_call_keeps_no_argument_alive(function):
    jitted = jit(function)
    gc.disable()
    try:
        for _ in range(3):
            x = draw()
            reference, _ = weakref.ref(x), jitted(x)
            del x
            assert reference() is None
    finally:
        gc.enable()


def test_bad_uses():
    with pytest.raises(AlgsimpError, match="evaluate"):
        jit("x + 1")
    with pytest.raises(AlgsimpError, match="mode"):
        jit(mode="quick")
