"""Nothing that a formula reads from outside goes stale."""

import dataclasses
import types
import typing

import numpy as np
import pytest

from algsimp import jit
from tests.lazy.support import assert_same, check, draw, native_calls

X = np.linspace(1, 2, 12)
SCALE = 2.0


@pytest.fixture
def follows(counts):
    """Checks that a function stays a formula, and right, through each change."""

    def check(function, changes, *args):
        jitted, args = jit(function), args or (X,)
        for change in [lambda: None, *changes]:
            change()
            for _ in range(2):
                result, kernels = native_calls(jitted, *args)
                assert_same(result, function(*args))
                assert kernels
        assert not counts["lazy"]

    return check


def scaled(x):
    return x * SCALE


@pytest.mark.parametrize("function", [scaled, lambda x: scaled(x) + 1, lambda x: x * np.sqrt(SCALE)])
def test_a_global_that_changes_becomes_an_input(function, follows, counts, monkeypatch):
    follows(function, [lambda k=k: monkeypatch.setitem(globals(), "SCALE", k + 0.5) for k in range(6)])
    assert counts["traced"] == 2


def test_a_captured_array_may_change_in_place_or_be_replaced(follows):
    w = np.ones(20)

    def replace():
        nonlocal w
        w = np.full(21, 1.5, "float32")

    follows(
        lambda x: x * w[:12] / w.sum() + (1 if w[0] > 2 else -1),
        [lambda: w.fill(3), lambda: w.put(0, -1), replace],
    )


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    bias: float = 1.0

    @property
    def gain(self):
        return self.bias * 2

    def activate(self, x):
        return np.tanh(x)

    def __call__(self, x):
        return self.activate(x * self.weight + self.gain)


def test_attributes_and_items(follows):
    layer, table, module = Layer(np.ones(12)), {"rates": [1.0, 2.0], "b": 1}, types.ModuleType("settings")
    module.shift = 1
    changes = [
        lambda: layer.weight.fill(2), lambda: setattr(layer, "bias", 5.0), lambda: table["rates"].append(4.0),
        lambda: table.update(rates=table.pop("rates")), lambda: setattr(module, "shift", 9),
    ]  # fmt: skip
    follows(lambda x: layer(x) * sum(table.get("rates")) + module.shift * len(next(iter(table))), changes)


def test_methods_properties_code_and_defaults(follows, monkeypatch):
    layer = Layer(np.ones(12))

    def helper(x, k=2, *, shift=0):
        return x * k + shift

    changes = [
        lambda: monkeypatch.setattr(Layer, "activate", lambda self, x: np.sin(x)),
        lambda: setattr(layer, "activate", np.exp),
        lambda: monkeypatch.setattr(Layer, "gain", property(lambda self: -1.0)),
        lambda: setattr(helper, "__defaults__", (0.5,)),
        lambda: helper.__kwdefaults__.update(shift=-3),
        lambda: setattr(helper, "__code__", (lambda x, k, *, shift: x / k - shift).__code__),
    ]
    follows(lambda model, x: model(helper(x)), changes, layer, X)


def test_the_functions_own_defaults_and_attributes(follows):
    def function(x, k=2.0):
        return x * k + function.shift

    function.shift = 1
    follows(
        function, [lambda: setattr(function, "__defaults__", (3.0,)), lambda: setattr(function, "shift", 4)]
    )


def test_patched_library_functions_and_shadowed_builtins(follows, monkeypatch):
    follows(
        lambda x: np.sinh(abs(x - 1.5)),
        [
            lambda: monkeypatch.setattr(np, "sinh", np.cos),
            lambda: monkeypatch.setitem(globals(), "abs", np.exp),
        ],
    )


def test_instances_of_one_class_share_a_script(counts):
    jitted = jit(Layer.__call__)
    for layer in [Layer(np.full(12, k + 1.0), k / 2) for k in range(5)]:
        assert_same(jitted(layer, X), layer(X))
    assert counts["traced"] == 2  # the second makes the bias an input


def test_an_annotated_class_is_no_obstacle(follows):
    class Settings:
        rate: float = 0.5
        name: "Undefined"  # noqa: F821

    follows(lambda x: x * Settings.rate + 1, [lambda: setattr(Settings, "rate", 4.0)])


def test_an_attempt_leaves_no_mark():
    tally, log = {"calls": 0}, []

    def counts_calls(x):
        tally["calls"] += 1
        log.append(tally["calls"])
        try:
            return x * tally["calls"]
        finally:
            log.append("done")

    jitted = jit(counts_calls)
    for k in (1, 2, 3):
        assert_same(jitted(X), X * k)
    assert log == [1, "done", 2, "done", 3, "done"]


def test_a_test_of_an_objects_kind_is_repeated():
    @typing.runtime_checkable
    class Scaled(typing.Protocol):
        scale: float

    class Model:
        pass

    model, x = Model(), draw()
    jitted = jit(lambda x: x * x + callable(model) * x + isinstance(model, Scaled))
    assert_same(jitted(x), x * x)
    Model.__call__ = print
    assert_same(jitted(x), x * x + x)
    model.scale = 2.0
    assert_same(jitted(x), x * x + x + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.max(), x * x + x)[1],
        lambda x: (np.ptp(x), x * x + x)[1],
        lambda x: x.min() * 0 + x * x,
        lambda x: (x.max() - x.max()) + x * x,
    ],
)
def test_an_unused_extremum_of_an_empty_array_raises(function):
    jitted = check(function, (draw(),))
    with pytest.raises(ValueError, match="zero-size"):
        jitted(draw(0))


@pytest.mark.parametrize("keys", [(1, 1.0, True), (0.0, -0.0), ((2, 1), (2.0, 1))])
def test_equal_keys_of_a_dict_are_told_apart(keys):
    check(
        lambda terms: {key: x * 2 + x for key, x in terms.items()},
        *[({key: X},) for key in keys],
        mode="exact",
    )
