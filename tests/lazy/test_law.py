"""The drop-in law on random functions: the same results, exceptions, arguments and effects, bit for bit."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from algsimp import jit
from algsimp.calls.arguments import fits
from algsimp.lazy.deferred import escapes, segments, stores
from algsimp.lazy.formula import link
from algsimp.read.trace import trees
from tests.lazy.functions import ARGUMENTS, CHANGES, MODULE, Pair, functions
from tests.lazy.support import assert_same, draw, native_calls

CALLS = st.lists(st.tuples(CHANGES, ARGUMENTS), min_size=3, max_size=4)
_MODULE = compile(MODULE, "<module>", "exec")


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )


class World:
    """A module with its own copy of the function, and of all that it can reach."""

    def __init__(self, source, wrap):
        self.scope = {"__name__": "generated", "Pair": Pair}
        exec(_MODULE, self.scope)
        exec(source, self.scope)
        self.function = wrap(self.scope["f"])

    def observe(self, change, arguments, seed, call):
        scope = self.scope
        exec(change, scope)
        args = (*eval(arguments, scope, {"X": draw(6, seed=seed), "Y": draw(6, seed=seed + 9)}), [0])
        with warnings.catch_warnings(record=True) as notes, np.errstate(all="ignore"):
            warnings.simplefilter("always")
            try:
                result = call(self.function, *args)
            except Exception as error:
                result = type(error).__name__, error.args if type(error) is KeyError else ()
        state = [scope[name] for name in ("W", "K", "LOG", "LAST")]
        state += [
            scope["state"].kept,
            scope["state"].buffer,
            scope["accumulate"].__closure__[0].cell_contents,
        ]
        arrays = [x for x in trees.leaves([result, args, state]) if isinstance(x, np.ndarray)]
        sharing = [(a is b, np.shares_memory(a, b)) for a, b in itertools.combinations(arrays, 2)]
        flags = [x.flags.writeable for x in arrays]
        return result, args, state, sharing, flags, [(str(x.message), x.lineno) for x in notes]


def compare(source, calls, call):
    plain, jitted = World(source, lambda f: f), World(source, jit(mode="exact"))
    for seed, (change, arguments) in enumerate(calls):
        want = plain.observe(change, arguments, seed, lambda function, *args: function(*args))
        assert_same(jitted.observe(change, arguments, seed, call), want, exact=True)


class Interpreted:
    """Stands for a compiled program, so that many more functions can be tried in the same time."""

    is_stabilized, answer = False, None

    def __init__(self, program, options):
        self.program = program

    def fast(self, *values):
        return NotImplemented

    def into(self, target, *values):
        result = self(*values)
        if is_done := (target.shape, target.dtype) == (result.shape, result.dtype) and target.flags.writeable:
            for place in np.ndindex(target.shape):  # as a kernel does, it reads what it has written
                target[place] = self(*values)[place]
        return is_done

    def __call__(self, *values):
        if not fits(self.program, values):
            return NotImplemented
        outputs = segments.interpreted(self.program, values)
        return tuple(outputs) if len(outputs) > 1 else outputs[0]


@pytest.mark.usefixtures("no_trial")
def test_the_tape_keeps_the_law(monkeypatch, count=250):
    for module in (link, segments):
        monkeypatch.setattr(module, "compiled_for_shapes", Interpreted)
    monkeypatch.setattr(stores, "_RUNS_BEFORE_TRACING", 0)
    monkeypatch.delattr(escapes, "replace_everywhere")  # no lazy array may be lost track of

    @examples(count)
    @given(functions(), CALLS)
    def law(source, calls):
        compare(source, calls, lambda function, *args: function(*args))

    law()


@pytest.mark.usefixtures("no_trial")
def test_kernels_keep_the_law(monkeypatch, count=20):
    monkeypatch.setattr(segments, "_INTERPRETED_RUNS", 0)
    kernels = []

    def counted(function, *args):
        result, calls = native_calls(function, *args)
        kernels.append(calls)
        return result

    @examples(count)
    @given(functions(), CALLS)
    def law(source, calls):
        compare(source, calls, counted)

    law()
    assert np.count_nonzero(kernels) > len(kernels) / 2
