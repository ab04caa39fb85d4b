"""Compares a jitted function with the plain one, and sees how its calls ran."""

import collections
import copy

import numpy as np

from algsimp import jit
from algsimp.calls.compiled import Compiled

LARGE = 6000
"""Enough elements for a few operations to be compiled at the first call."""


def draw(shape=40, dtype="float64", seed=0):
    return np.random.default_rng(seed).uniform(0.5, 3, shape).astype(dtype)


def programs(jitted):
    scripted = [x for script in jitted._scripts for x in script.__globals__.values() if type(x) is Compiled]
    versions = [segment.version for segment in jitted._history.segments.values() if segment.version]
    return {*scripted, *[version.compiled for version in versions if version.compiled]}


def native_calls(jitted, *args, **keywords):
    """Makes a call. Gives its result, and how often it went through compiled code."""
    before = {program: program.native_calls for program in programs(jitted)}
    result = jitted(*args, **keywords)
    # A program that is new here may be old to the process, so it counts once.
    counts = [x.native_calls - before[x] if x in before else min(x.native_calls, 1) for x in programs(jitted)]
    return result, sum(counts)


def assert_same(have, want, exact=False):
    """The same types all the way down, and the same numbers."""
    assert type(have) is type(want)
    if isinstance(want, dict):
        assert_same(list(have.items()), list(want.items()), exact)
    elif isinstance(want, tuple | list | collections.deque):
        assert len(have) == len(want)
        for pair in zip(have, want, strict=True):
            assert_same(*pair, exact)
    elif not isinstance(want, np.ndarray | np.generic | float | complex):
        assert (
            have == want
            if not hasattr(want, "__dict__")
            else assert_same(vars(have), vars(want), exact) is None
        )
    elif exact or np.asarray(want).dtype.kind not in "fc":
        np.testing.assert_array_equal(have, want, strict=True)
        if np.asarray(want).dtype.kind == "f":
            np.testing.assert_array_equal(
                np.signbit(have) | np.isnan(have), np.signbit(want) | np.isnan(want)
            )
    else:
        tolerance = 500 * np.finfo(np.asarray(want).dtype).eps
        np.testing.assert_allclose(have, want, rtol=tolerance, atol=tolerance, strict=True)


def check(function, *calls, fused=True, mode="safe"):
    """Makes each call twice, on copies. With `fused`, the second must run a kernel."""
    jitted = jit(function, mode=mode)
    for args in calls:
        for repeat in range(2):
            mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
            result, count = native_calls(jitted, *mine)
            assert_same(result, function(*theirs), mode == "exact")
            assert_same(mine, theirs, mode == "exact")
            assert count or not (fused and repeat), "no kernel ran"
    return jitted
