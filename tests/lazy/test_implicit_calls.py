"""Code that Python runs without a call in the source: special methods, finalizers and warnings."""

import contextlib
import itertools
import warnings
import weakref
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.special

from algsimp import jit
from tests.lazy.support import LARGE, assert_same, check, draw

pytestmark = pytest.mark.usefixtures("no_trial")


class Counts:
    """Each special method adds one to an array."""

    def __init__(self, x):
        self.x = x

    def _count(self, result):
        self.x += 1
        return result

    def __len__(self):
        return self._count(1)

    def __hash__(self):
        return self._count(1)

    def __index__(self):
        return self._count(1)

    def __repr__(self):
        return self._count("")


class Flag(Counts):
    def __bool__(self):
        return self._count(False)


@pytest.mark.parametrize(
    "use",
    [
        "1 if c else 0", "not c", "c and 1", "c or 1", "{c: 1}", "{1, (c,)}", "{k: 1 for k in [c]}",
        "{k for k in [c]}", "{*[c]}", "dict([(c, 1)])", "{}.update([(c, 1)])", "f'{c}'", "f'{c!r:>4}'",
        "x[c:]",
    ],
)  # fmt: skip
@pytest.mark.parametrize("kind", [Counts, Flag])
def test_a_special_method_writes_in_order(use, kind):
    function = eval(f"lambda x: (c := kind(x), y := x * 2 + 1, {use}, y)[-1]", {"kind": kind})
    check(function, (draw(4 * LARGE),), fused=False)


class Scratch:
    def __init__(self, x):
        self.x = x

    def __del__(self):
        self.x[...] = 0


def borrowed(x):
    try:
        yield x
    finally:
        x[...] = 0


def drops_an_object(x):
    _scratch = Scratch(x)
    return x * 2 + 1


def drops_an_older_object(x):
    scratch = next(itertools.starmap(Scratch, [(x,)]))
    return scratch.x * 2 + 1


def drops_a_finalized_object(x):
    weakref.finalize(_owner := Counts(x), x.fill, 0)
    return x * 2 + 1


def drops_a_generator(x):
    return next(_items := borrowed(x)) * 2 + 1


def leaves_a_loop(x):
    for item in borrowed(x):
        y = item * 2 + 1
        break
    return y


def leaves_a_loop_and_then_its_generator(x):
    for _item in (_items := borrowed(x)):
        break
    return _item * 2 + 1


@pytest.mark.parametrize(
    "function",
    [
        drops_an_object,
        drops_an_older_object,
        drops_a_finalized_object,
        drops_a_generator,
        leaves_a_loop,
        leaves_a_loop_and_then_its_generator,
    ],
)
def test_a_finalizer_writes_in_order(function):
    check(function, (draw(LARGE),), fused=False)


class Slotted:
    __slots__ = ("item",)


def watched(x):
    weakref.finalize(owner := Counts(x), x.fill, 0)
    return owner


def started(x):
    next(items := borrowed(x))
    return items


@pytest.mark.parametrize(
    "drop",
    [
        "items.clear()", "items.pop()", "items[0] = None", "items[:] = []", "items *= 0", "table.pop('a')",
        "table['a'] = 1", "table.update(a=1)", "table.popitem()", "space.item = None", "slots.item = None",
        "global older; older = None",
        "queue.popleft(), y.shape", "kept = queue.pop(); y = x * 3 + y; kept = None",
        "for kept in iter(queue.pop, None): y = x * 3 + y; break",
    ],
)  # fmt: skip
@pytest.mark.parametrize("make", [Scratch, lambda x: SimpleNamespace(parts=[Scratch(x)]), watched, started])
def test_the_finalizer_of_an_object_that_is_only_dropped_writes_in_order(drop, make):
    source = f"def f(x, items, table, space, slots, queue):\n y = x * 2 + 1\n {drop}\n return y * x + y"
    exec(source, scope := {})

    def run(function):
        x, slots = np.linspace(1, 2, LARGE), Slotted()
        slots.item = scope["older"] = owner = make(x)
        items, table, space, queue = [owner], {"a": owner}, SimpleNamespace(item=owner), deque([owner])
        for name, clear in {
            "items": items.clear, "table": table.clear, "space": vars(space).clear, "queue": queue.clear,
            "slots": lambda: delattr(slots, "item"), "older": lambda: scope.pop("older"),
        }.items():  # fmt: skip
            if name not in drop:
                clear()
        del owner
        return function(x, items, table, space, slots, queue)

    np.testing.assert_allclose(run(jit(scope["f"])), run(scope["f"]))


def test_a_class_may_gain_a_truth_value():
    class Setting:
        pass

    setting, x = Setting(), draw()
    jitted = jit(lambda x: x * 2 + 1 if setting else x * 3 + 1)
    assert_same(jitted(x), x * 2 + 1)
    Setting.__bool__ = lambda self: False
    assert_same(jitted(x), x * 3 + 1)


class ByValue(type):
    def __instancecheck__(cls, x):
        return bool(np.all(x > 0))


class Positive(metaclass=ByValue):
    pass


@pytest.mark.parametrize("classes", [Positive, (str, (Positive,)), str | Positive])
def test_a_users_type_test_sees_the_values(classes):
    def function(x):
        return x * 2 + 1 if isinstance(x * 2, classes) else x * 3 + 1

    check(function, (draw(LARGE),), (-draw(LARGE),), fused=False)


def test_a_users_type_test_writes_in_order():
    class Clears(type):
        def __instancecheck__(cls, x):
            x[0][...] = 0

    kind = Clears("Kind", (), {})
    check(lambda x: (x * 2 + 1, isinstance([x], kind)), (draw(LARGE),), fused=False)


def catches_a_warning(x):
    try:
        return np.log(x - 2) * 2
    except RuntimeWarning:
        return x


def suppresses_a_warning(x):
    with contextlib.suppress(RuntimeWarning):
        x = np.log(x - 2) * 2
    return x


@pytest.mark.parametrize("function", [catches_a_warning, suppresses_a_warning])
def test_a_function_catches_the_warning_that_its_caller_made_an_error(function):
    jitted, x = jit(function), draw(LARGE)
    for action in ("ignore", "error", "ignore"):
        with warnings.catch_warnings(action=action):
            assert_same(jitted(x), function(x))


def test_scipys_error_state_is_obeyed():
    def function(x):
        with scipy.special.errstate(singular="raise"):
            return scipy.special.gammaln(x * 0) + 1

    with pytest.raises(scipy.special.SpecialFunctionError):
        jit(function)(draw(LARGE))
