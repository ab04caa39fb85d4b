"""After a call, nothing holds a lazy array."""

import dataclasses
import gc
import types

import numpy as np
import pytest

from algsimp import jit
from algsimp.read.trace.arrays import LazyArray
from tests.lazy.support import assert_same, draw

X = draw()
KEPT = None


@dataclasses.dataclass(slots=True)
class Slotted:
    value: object


@pytest.fixture
def no_search(monkeypatch):
    monkeypatch.setattr(gc, "get_referrers", lambda *_: pytest.fail("the heap was searched"))


def on_an_object(x, box):
    box.append(holder := types.SimpleNamespace())
    holder.value = (1, [x * 2])
    return lambda: holder.value[1][0]


def in_a_slot(x, box):
    box.append(holder := Slotted(x * 2))
    return lambda: holder.value


def in_a_global(x, box):
    global KEPT
    KEPT = x * 2
    return lambda: KEPT


def in_a_closure(x, box):
    y = x * 2
    return lambda: y


def in_a_default(x, box):
    return lambda y=x * 2: y


def in_a_cycle(x, box):
    box.extend([{"y": x * 2}, box])
    return lambda: box[1][0]["y"]


@pytest.mark.usefixtures("no_search")
@pytest.mark.parametrize(
    "function", [on_an_object, in_a_slot, in_a_global, in_a_closure, in_a_default, in_a_cycle]
)
def test_what_a_call_keeps_is_real(function):
    x = X.copy()
    read = jit(function)(x, [])
    x[:] = 0
    assert_same(read(), X * 2)


@pytest.mark.usefixtures("no_search")
def test_what_a_failed_call_keeps_is_real():
    def function(x, box):
        box["mean"] = x.mean()
        raise KeyError(x * 2)

    with pytest.raises(KeyError) as caught:
        jit(function)(X, box := {})
    assert_same((box["mean"], caught.value.args[0]), (X.mean(), X * 2))


def test_an_array_in_a_suspended_generator_is_found():
    jitted = jit(lambda x: (y + 1 for y in (x * 2, x * 3)))
    items = jitted(x := X.copy())
    x[:] = 0
    assert_same(list(items), [X * 2 + 1, X * 3 + 1])
    assert LazyArray not in map(type, jitted(X))


def test_one_array_in_two_places_stays_one_array():
    state = types.SimpleNamespace()

    def function(x):
        state.y = y = np.exp(x)
        state.tail = y[1:]
        return y

    result = jit(function)(X)
    assert result is state.y and state.tail.base is result
