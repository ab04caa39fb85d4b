"""Instrumented code does what the original does, on every Python's bytecode."""

import argparse
import ast
import contextlib
import dataclasses
import dis
import fractions
import inspect
import pprint
import textwrap
import tomllib
import traceback

import pytest

from algsimp.read.trace.bytecode.statements import find_statements
from algsimp.read.trace.handler import Handler, package_of
from algsimp.read.trace.hooks.callees import new_tape


class FollowsEverything(Handler):
    def __init__(self, function):
        super().__init__(function)
        self.entered = set()

    def follows(self, function, args):
        return package_of(function) != "algsimp"

    def environment(self, function, writes_cells):
        self.entered.add(function.__code__)
        return super().environment(function, writes_cells)


class LeavesEveryLoop(FollowsEverything):
    def repeats(self, loop):
        return True


def uses_the_library():
    parser = argparse.ArgumentParser("name")
    parser.add_argument("-x", type=int, nargs="+")
    return (
        vars(parser.parse_args(["-x", "1", "2"])),
        ast.unparse(ast.parse(inspect.cleandoc("def f(a, *b): return [k async for k in a if k]"))),
        textwrap.fill(textwrap.__doc__ * 4, 20),
        pprint.pformat({k: list(range(k)) for k in range(12)}, width=30),
        tomllib.loads('a = 1\n[b]\nc = [2.5, "x", {d = 1979-05-27}]'),
        sum(fractions.Fraction(1, k) for k in range(1, 9)),
        repr(dataclasses.make_dataclass("A", ["x"], order=True)(2)),
    )


def uses_the_syntax():
    seen = []
    with contextlib.suppress(KeyError), contextlib.ExitStack() as stack:
        stack.callback(seen.append, "left")
        {}[1]
    try:
        try:
            seen[0] /= 2
        finally:
            seen.append("finally")
    except TypeError as error:
        place = traceback.extract_tb(error.__traceback__)[0]
        seen.append((place.lineno, place.colno, place.end_colno))
    first, *rest = map(str, range(4))
    match rest:
        case [second, *_] if first < second <= "1":
            seen.append(f"{second!r:>{len(rest)}}")
    while len(seen) < 6:
        seen += [dict(*[{"a": -len(seen)}], **dict.fromkeys("bc", ~len(seen)))]
    del seen[-1]
    return seen[::-1], sorted(locals())


@pytest.mark.parametrize(("function", "fewest"), [(uses_the_library, 100), (uses_the_syntax, 5)])
@pytest.mark.parametrize("kind", [FollowsEverything, LeavesEveryLoop])
def test_it_does_what_the_original_does(function, fewest, kind):
    handler = kind(function)
    assert new_tape(handler).run(function, (), {}) == function()
    assert len(handler.entered) >= (fewest if kind is FollowsEverything else fewest // 2)


def test_only_plain_stores_in_loops_are_statements():
    def steps(u, v, k):
        u[0] = v[1] * 2 + k
        for n in range(3):
            v[1:, n] = u[:-1] * k - 1
            u += -v[0] / k
            u[0] = abs(k) * 2 + 1
            k = k * 2 + 1

    first, second = find_statements(list(dis.get_instructions(steps)))
    assert [len(statement.loads) for statement in (first, second)] == [4, 3]
    assert eval(second.source, second.constants)(1.0, [3.0], 2.0) == (1.0, 1.0, -0.5)
