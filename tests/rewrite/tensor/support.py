"""Simplifies a tensor program, and compares its source and its call with NumPy."""

import re

import numpy as np

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret

POSITIVE = (0.5, 2)


def named_in(text, shapes):
    return {name: shape for name, shape in shapes.items() if re.search(rf"(?<![\w.]){name}\b", text)}


def specs(shapes, dtype="float64", bounds=None):
    return {name: x if isinstance(x, Spec) else Spec(x, dtype, bounds) for name, x in shapes.items()}


def draw(inputs, length=23):
    random = np.random.default_rng(0)
    return {
        name: random.uniform(
            *(spec.range or (-2, 2)), [length if isinstance(n, str) else n for n in spec.shape]
        ).astype(spec.dtype)
        for name, spec in inputs.items()
    }


def well_conditioned(matrix, spec):
    """With a dominant diagonal, in its range. Else the error of a solve depends on the CPU's BLAS."""
    low, high = spec.range or (-2, 2)
    least = np.clip(0, low, high)
    return np.where(np.eye(matrix.shape[-1]), high, least + (matrix - least) / 50).astype(matrix.dtype)


def as_written(result, arrays):
    return interpret(result.answer.original, arrays)


def source_of(result):
    exec(result.source(), scope := {})
    return scope["simplified"]


def simplified(text, bounds=None, dtype="float64", **shapes):
    """The result, whose source has been seen to give NumPy's values."""
    inputs = specs(shapes, dtype, bounds)
    result, arrays = algsimp.simplify(text, inputs), draw(inputs)
    if "inv(" in text or "solve(" in text:
        squares = {name: x for name, x in arrays.items() if x.ndim > 1 and x.shape[-1] == x.shape[-2]}
        arrays |= {name: well_conditioned(x, inputs[name]) for name, x in squares.items()}
    got = source_of(result)(**arrays)
    for have, want in zip(got if isinstance(got, tuple) else (got,), as_written(result, arrays), strict=True):
        tolerance = (
            1000 * np.finfo(want.dtype).eps * np.abs(want).max(initial=0) if want.dtype.kind in "fc" else 0
        )
        np.testing.assert_allclose(have, want, rtol=0, atol=tolerance, strict=True)
    return result


def assert_as_cheap(text, goal, bounds=None, **shapes):
    result = simplified(text, bounds, **shapes)
    wanted = algsimp.simplify(goal, specs(shapes), rules="none").cost_before
    assert result.cost_after <= 1.1 * wanted < result.cost_before, str(result)


def operators(result):
    return [node.op for node in result.program.nodes() if node.args]
