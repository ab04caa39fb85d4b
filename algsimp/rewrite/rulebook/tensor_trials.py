"""Tests a rule about axes on small random tensors, whose extents differ wherever they may."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from algsimp.contract.bits import same_bits
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import compute, evaluate_nodes
from algsimp.ir.node import Array, DType, Node, variable
from algsimp.rewrite.rulebook.match import Bindings, dtype_of, instantiate
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.rewrite.rulebook.samples import Layout, Sample, Trial, admits

_EXTENT_CHOICES = ((2, 3), (1,), (5, 11))
"""Each axis takes one extent of a group. The last group is long enough to tell most slices apart."""
_MOST_SHAPES_TRIED, _MOST_SHAPES_TESTED = 256, 5
"""For each group of extents: the assignments that are tried, and how many of the valid ones are tested."""
_TOLERANCE = 1e-8
"""Relative to the largest intermediate value."""
_LARGEST = 1e6
"""Beyond this, as after inverting a nearly singular matrix, too few digits may be left to judge by."""
_DISTRIBUTIONS = ("whole", "whole", "signed", "signed", "positive", "positive", "unit", "negative", "missing")


def tensor_trials(rule: Rule, dtype: DType, over_reals: bool) -> Iterator[Trial]:
    """One trial for each choice of shapes and each distribution of values."""
    random = np.random.default_rng(0)
    for extents in _EXTENT_CHOICES:
        for bound in itertools.islice(_shapes(rule, dtype, extents), _MOST_SHAPES_TESTED):
            for distribution in _DISTRIBUTIONS:
                values = {node: _values(node, distribution, random) for node in bound.values()}
                if (
                    distribution == "missing"
                    and (with_nan := list(values.values())[random.integers(len(values))]).dtype.kind in "fc"
                ):
                    with_nan.flat[0] = np.nan
                if trial := _trial(rule, bound, values, dtype, over_reals):
                    yield trial


def _shapes(rule: Rule, dtype: DType, extents: tuple[int, ...]) -> Iterator[Bindings]:
    """Inputs for the variables on which both sides can be built alike, the least square first."""
    variables = [part for part in rule.left_parts if part.op == "input"]
    axes = sum(len(part.shape) for part in variables)
    choices = list(itertools.islice(itertools.product(extents, repeat=axes), _MOST_SHAPES_TRIED))
    choices.sort(key=lambda dims: -sum(a != b for a, b in zip(dims[::2], dims[1::2], strict=False)))
    for dims in (*choices, (extents[-1],) * axes):
        rest = iter(dims)
        bound = {
            part: variable(part.name, dtype_of(part, dtype), tuple(itertools.islice(rest, len(part.shape))))
            for part in variables
        }
        try:
            if instantiate(rule.left, bound).shape == instantiate(rule.right, bound).shape:
                yield bound
        except AlgsimpError:
            continue


def _values(node: Node, distribution: str, random: np.random.Generator) -> Array:
    shape = (2, *map(int, node.shape))
    if node.dtype.kind in "biu":
        top = 2 if node.dtype.kind == "b" else 4 if distribution == "whole" else 2**62
        return np.asarray(
            random.integers(0 if distribution == "positive" or top == 2 else -top, top, shape[1:])
        ).astype(node.dtype)
    low, high = {"positive": (0.1, 4), "unit": (0, 1), "negative": (-4, -0.1)}.get(distribution, (-3, 3))
    real, imaginary = (
        np.rint(random.uniform(low, high, shape))
        if distribution == "whole"
        else random.uniform(low, high, shape)
    )
    return np.array(real + 1j * imaginary if node.dtype.kind == "c" else real, node.dtype)


@np.errstate(all="ignore")
def _trial(
    rule: Rule, bound: Bindings, inputs: dict[Node, Array], dtype: DType, over_reals: bool
) -> Trial | None:
    """None where the values break a condition, or the rule cannot be computed on them."""
    patterns = (rule.left, rule.right, *(subject for _, subject in rule.conditions))
    try:
        roots = [instantiate(pattern, bound) for pattern in patterns]
        values = evaluate_nodes(
            roots, lambda node, args: np.asarray(compute(node, args)), dict(inputs), keep=True
        )
    except (AlgsimpError, np.linalg.LinAlgError, TypeError):
        return None
    left, right, *subjects = (values[root] for root in roots)
    if not all(
        admits(predicate, x).all() for (predicate, _), x in zip(rule.conditions, subjects, strict=True)
    ):
        return None
    wrong, hidden = not same_bits(left, right).all(), False
    if over_reals:
        sizes = [abs(x[np.isfinite(x)] + 0.0).max(initial=1) for x in values.values()]
        if max(sizes) > _LARGEST:
            return None
        differ = ~(abs(left + 0.0 - right) <= _TOLERANCE * max(sizes))
        is_real = all(np.isfinite(x).all() for x in inputs.values())
        promised = np.isfinite(left) | (np.isfinite(right) & (rule.tier == "real"))
        wrong, hidden = is_real and bool((differ & promised).any()), bool((differ & np.isfinite(right)).any())
    point = np.ones(1, bool)
    named = {part: inputs[node][..., None, None] for part, node in bound.items()}
    sample = Sample(named, dtype, Layout(), 1, np.zeros(1), point)
    return Trial(sample, left[..., None, None], right[..., None, None], point, point & wrong, point & hidden)
