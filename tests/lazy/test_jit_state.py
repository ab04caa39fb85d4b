"""Nothing that a jitted function reads or writes outside itself goes stale."""

import collections
import dataclasses
import itertools
import types

import numpy as np
import pytest

from algsimp import jit
from algsimp.calls import compiled
from algsimp.lazy import traced_call

X = np.linspace(1, 2, 12)
SCALE = 2.0
TOTAL = 0


@pytest.fixture(autouse=True, params=[0, 1000], ids=["large", "small"])
def arrays_count_as(request, monkeypatch):
    """A function that keeps state is traced at every call only where that pays."""
    monkeypatch.setattr(traced_call, "_SMALLEST_RETRACED", request.param)


def agrees(function, changes, *args):
    jitted, args = jit(function), args or (X,)
    for change in [lambda: None, *changes]:
        change()
        for _ in range(2):
            np.testing.assert_allclose(jitted(*args), function(*args), rtol=1e-12)
    return jitted


def scaled(x):
    return x * SCALE


@pytest.mark.parametrize("function", [scaled, lambda x: scaled(x) + 1, lambda x: x * np.sqrt(SCALE)])
def test_a_changed_global_is_seen_and_compiles_only_once_more(function, monkeypatch):
    compiled._cached.cache_clear()
    jitted = agrees(
        function, [lambda k=k: monkeypatch.setitem(globals(), "SCALE", k + 0.5) for k in range(6)]
    )
    assert compiled._cached.cache_info().misses == 2
    assert jitted.explain(X).startswith("Inputs")


@pytest.mark.parametrize("size", [12, 1200])
@pytest.mark.parametrize(
    "use", [lambda x, w: x * w[:12], lambda x, w: x * w.sum() + w[0], lambda x, w: x if w[0] > 2 else -x]
)
def test_a_captured_array_may_change_in_place_or_be_replaced(size, use):
    w = np.ones(size)

    def replace():
        nonlocal w
        w = np.full(size + 1, 1.5, "float32")

    agrees(lambda x: use(x, w), [lambda: w.fill(3), lambda: w.put(0, -1), replace])


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float = 1.0

    @property
    def gain(self):
        return self.bias * 2

    def __call__(self, x):
        return x * self.weight + self.gain


def test_attributes_and_items():
    layer, table, module = Layer(np.ones(12)), {"rates": [1.0, 2.0]}, types.ModuleType("settings")
    module.shift = 1
    changes = [
        lambda: layer.weight.fill(2), lambda: setattr(layer, "bias", 5.0), lambda: table["rates"].append(4.0),
        lambda: table.update(rates=[7.0]), lambda: setattr(module, "shift", 9),
    ]  # fmt: skip
    jitted = agrees(lambda x: layer(x) * sum(table.get("rates")) + module.shift, changes)
    assert jitted.explain(X).startswith("Inputs")


def test_objects_as_arguments_and_defaults():
    layer, default = Layer(np.ones(12)), np.ones(12)
    changes = [lambda: layer.weight.fill(2), lambda: setattr(layer, "bias", 3), lambda: default.fill(4)]

    def helper(x, w=default):
        return x * w

    agrees(lambda model, x: model(helper(x)), changes, layer, X)
    agrees(layer, [lambda: layer.weight.fill(6)])


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: lambda x: x + rng.normal(size=x.shape),
        lambda rng: lambda x: x * rng.random(),
        lambda rng: lambda x: x + np.random.rand(len(x)),
        lambda rng: lambda x: x + np.sort(rng.normal(x * 2)),
        lambda rng, xp=np: lambda x: x + getattr(xp, "ran" + "dom").rand(),
        lambda rng: (lambda ticks: lambda x: x * next(ticks))(itertools.count()),
    ],
)
def test_random_draws_are_numpys_own(make):
    def draws(wrap):
        np.random.seed(1)
        function = wrap(make(np.random.default_rng(1)))
        return [function(X) for _ in range(4)]

    np.testing.assert_allclose(draws(jit), draws(lambda function: function), rtol=1e-12)


def test_side_effects_happen_once_a_call(monkeypatch, capsys):
    monkeypatch.setitem(globals(), "TOTAL", 0)
    tally, log, buffer = {"calls": 0}, collections.deque(), np.zeros(12)

    def counts_globally(x):
        global TOTAL
        TOTAL += 1
        return x * TOTAL

    def counts(x):
        tally["calls"] += 1
        return x * tally["calls"]

    def accumulates(x):
        np.add(buffer, x * 2, out=buffer)
        return buffer / 2

    def logs(x):
        log.append(x * (len(log) + 1))
        print(x[0] * 2)
        return log[-1] + 0

    for function in (counts_globally, counts, accumulates, logs):
        jitted = jit(function)
        for k in (1, 2, 3):
            np.testing.assert_allclose(jitted(X), X * k)
    np.testing.assert_allclose(list(log), [X, X * 2, X * 3])
    assert capsys.readouterr().out == "2.0\n" * 3


def test_state_that_a_call_keeps():
    state = types.SimpleNamespace(mean=np.zeros(12))

    @jit
    def update(x):
        state.mean = state.mean * 0.5 + x
        return state.mean * 2

    x = X.copy()
    update(x)
    x[:] = 0
    np.testing.assert_allclose(update(x.astype("float32")), X)
    np.testing.assert_allclose(update(x), X / 2)
    assert type(state.mean) is np.ndarray


def test_an_array_that_changes_after_it_was_used():
    def function(x):
        scratch = np.linspace(0, 1, 12)
        first = x * scratch
        scratch += 1
        return first + x * scratch

    agrees(function, [])


def test_changes_to_container_arguments_reach_the_caller():
    @jit
    def step(params, history):
        params["w"] = params["w"] * 2
        history.append(params["w"].sum())

    params, history = {"w": np.ones(3)}, []
    for _ in range(3):
        step(params, history)
    assert type(params["w"]) is np.ndarray and history == [6, 12, 24]


def test_arguments_that_overlap_and_are_updated():
    def function(a, b):
        a *= 2
        return a + b

    jitted = jit(function)
    for _ in range(2):
        mine, theirs = X.copy(), X.copy()
        np.testing.assert_array_equal(jitted(mine[1:], mine[:-1]), function(theirs[1:], theirs[:-1]))
        np.testing.assert_array_equal(mine, theirs)


def test_a_report_counts_only_where_it_is_made(capsys):
    @jit
    def function(x, verbose=False):
        if verbose:
            print("working")
        return x * 2

    assert function.explain(X).startswith("Inputs")
    for verbose in (False, True, True, False):
        function(X, verbose)
    assert capsys.readouterr().out == "working\n" * 2


def test_a_returned_object_holds_real_arrays():
    assert type(jit(lambda x: Layer(x * 2))(X).weight) is np.ndarray
