"""A function that gains nothing goes back to plain calls, and pays little to find that out."""

import itertools
import sys
import time
import types

import numpy as np
import pytest

from algsimp import jit
from algsimp.lazy import jitted as module
from algsimp.lazy import trial
from tests.lazy.support import assert_same, draw


def average(x):
    total = 0.0
    for k in range(len(x)):
        total = 0.9 * total + 0.1 * x[k]
    return total


def validated(x):
    if negative := x[x < 0].tolist():
        raise ValueError(f"negative: {negative}")
    return np.sin(x) * np.cos(x)


@pytest.mark.parametrize(
    "function", [average, np.sort, lambda x: x @ x, lambda x: np.unique(x + 1), lambda x: x[::2]]
)
def test_nothing_is_compiled_where_nothing_can_be_gained(function, counts):
    jitted = jit(function)
    for _ in range(5):
        assert_same(jitted(draw(1000)), function(draw(1000)))
    assert counts["compiled"] == 0 and counts["traced"] == 1 and counts["lazy"] <= 1


@pytest.mark.parametrize(("lazy_seconds", "stays_lazy"), [(1, True), (3, False)])
def test_the_quicker_way_wins(lazy_seconds, stays_lazy, counts, monkeypatch):
    ticks = itertools.count(step=2)
    clock = types.SimpleNamespace(perf_counter=lambda: next(ticks) + counts["lazy"] * (lazy_seconds - 2))
    monkeypatch.setattr(module, "time", clock)
    jitted, x = jit(validated), draw(20_000)
    for _ in range(10):
        jitted(x)
    before = counts["lazy"]
    jitted(x)
    assert counts["lazy"] - before == stays_lazy
    assert ("plain calls were quicker" in jitted.explain(x)) != stays_lazy


def test_each_size_has_its_own_verdict(counts):
    jitted = jit(validated)
    for _ in range(3):
        jitted(draw(10))
    assert counts["lazy"] == 1
    jitted(draw(20_000))
    assert counts["lazy"] == 2


def test_programs_that_never_repeat_are_given_up(counts):
    def function(x, k):
        validated(x)
        return np.nan_to_num(x * 2 + 1, nan=k)

    jitted, x = jit(function), draw(20_000)
    for k in range(30):
        jitted(x, k / 7)
    assert counts["lazy"] < 15


def test_a_long_call_on_small_pieces_stops_recording(counts):
    def shrinks(a):
        a = a * 1.0
        for k in range(len(a) - 1):
            a[k:, k:] -= np.sqrt(a[k:, k:]) / 1000
        return a

    jitted, a = jit(shrinks), draw((120, 120))
    for _ in range(3):
        np.testing.assert_allclose(jitted(a), shrinks(a), atol=1e-10)
    assert counts["lazy"] == 1 and "many small pieces" in jitted.explain(a)


def test_ever_new_labels_do_not_trace_at_every_call(counts):
    jitted, x = jit(lambda x, label: x * 2 + len(label[:1])), draw()
    for k in range(200):
        assert_same(jitted(x, f"run {k}"), x * 2 + 1)
    assert counts["traced"] < 80


@pytest.mark.parametrize("is_slower", [False, True])
def test_a_formula_around_a_product_must_beat_the_plain_call(is_slower, monkeypatch):
    lengths = itertools.cycle([0, 2e-6 if is_slower else 1e-6, 0, 1e-6, 0])  # one round of the race
    ticks = itertools.accumulate(itertools.chain([0], lengths))
    monkeypatch.setattr(trial, "time", types.SimpleNamespace(perf_counter=lambda: next(ticks)))
    jitted, a = jit(lambda a: (a @ a) * 2 + 1), draw((4, 4))
    for _ in range(3):
        assert_same(jitted(a), (a @ a) * 2 + 1)
    assert jitted.explain(a).startswith("Runs as written" if is_slower else "A formula")


@pytest.mark.usefixtures("no_trial")
def test_products_in_their_best_order_are_left_to_numpy():
    jitted, wide, thin = jit(lambda x, a, b: (x @ a) @ b), draw((16, 200)), draw((200, 2))
    assert_same(jitted(wide, thin, thin.T), (wide @ thin) @ thin.T)
    assert "best as written" in jitted.explain(wide, thin, thin.T)
    assert_same(jitted(thin, thin.T, thin), (thin @ thin.T) @ thin)
    assert jitted.explain(thin, thin.T, thin).startswith("A formula")


def thresholds(x):
    y, total = np.empty_like(x), 0
    for k in range(len(x)):
        try:
            y[k] = x[k] if x[k] > 1 else 1 // (k % 2)
        except ZeroDivisionError:
            y[k] = 0
        total += type(y) is np.ndarray
    return y * 2 + 1, total


def test_a_loop_over_elements_goes_on_in_its_original_code(monkeypatch):
    passes, repeats = itertools.count(), module.Execution.repeats
    monkeypatch.setattr(module.Execution, "repeats", lambda *args: next(passes) < 0 or repeats(*args))
    assert_same(jit(thresholds)(draw(5000)), thresholds(draw(5000)))
    assert next(passes) < 500 or sys.version_info >= (3, 14)  # there a frame keeps its replaced variables


def test_a_growing_list_is_not_searched_at_every_step(monkeypatch):
    def function(x, steps):
        history = []
        for k in range(steps):
            x = x * 0.5 + 1
            history += [k]
            history.append(x.max())
            time.time()
        return history

    searched, note = [], trial.Trial.note_lazy
    monkeypatch.setattr(
        trial.Trial, "note_lazy", lambda *args: searched.append(args[1]._places.searched) or note(*args)
    )
    for steps in (200, 2000):
        assert_same(jit(function)(draw(20_000), steps), function(draw(20_000), steps))
    assert searched[1] <= 10 * searched[0]


def test_a_loop_of_matrix_products_compiles_nothing(counts):
    def function(a, p):
        for _ in range(5):
            p = a @ p @ a.T + a
            p = p / float(np.linalg.matrix_rank(p[:2, :2]))
        return np.linalg.matrix_rank(p)

    jitted, a = jit(function), draw((200, 200)) / 300
    assert [jitted(a, a) for _ in range(4)] == [function(a, a)] * 4
    assert counts["compiled"] == 0 and counts["lazy"] == 1
