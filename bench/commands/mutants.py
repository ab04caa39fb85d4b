"""Plants bugs in real programs, and counts how many each way of testing finds."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample
from hypothesis.extra import numpy as hypothesis_numpy

from algsimp import Spec
from algsimp.testing import assert_equivalent
from algsimp.testing.samples import Sampler, drawn_bounds
from bench.cases import Case, as_tuple, declared
from bench.tables import Table

_EXAMPLES = 100
"""What each method may try, which is Hypothesis's default."""
_MOST_MUTANTS_OF_A_KIND = 4
_LONGEST_AXIS = 16
_GUARD_TERM = 1e-4
"""A smaller literal is taken for an epsilon."""

LAYERS = (
    (
        "softmax",
        "t = exp(x - max(x, axis=1, keepdims=True))\nt/sum(t, axis=1, keepdims=True)",
        "x:float32[8,8]",
    ),
    (
        "log_softmax",
        "s = x - max(x, axis=1, keepdims=True)\ns - log(sum(exp(s), axis=1, keepdims=True))",
        "x:float32[8,8]",
    ),
    (
        "layer_norm",
        "d = x - mean(x, axis=1, keepdims=True)\ng*d/sqrt(mean(d*d, axis=1, keepdims=True) + 1e-5) + b",
        "x:float32[8,8]", "g,b:float32[8]",
    ),
    (
        "rms_norm",
        "g*x/sqrt(mean(x*x, axis=1, keepdims=True) + 1e-6)",
        "x:float32[8,8]", "g:float32[8]",
    ),
    (
        "adam",
        "w - 0.001*(m/0.1)/(sqrt(v/0.001) + 1e-8)",
        "w,m:float32[16]", "v:float32[16] in [0,1]",
    ),
    (
        "cosine",
        "sum(a*b, axis=1)/(sqrt(sum(a*a, axis=1)*sum(b*b, axis=1)) + 1e-8)",
        "a,b:float32[8,8]",
    ),
    (
        "cross_entropy",
        "-sum(y*log(p + 1e-9), axis=1)",
        "y,p:float32[8,8] in [0,1]",
    ),
    (
        "dice",
        "1 - (2*sum(p*y, axis=1) + 1e-6)/(sum(p, axis=1) + sum(y, axis=1) + 1e-6)",
        "y,p:[8,8] in [0,1]",
    ),
    (
        "laplacian",
        "u[2:-2, 1:-3] + u[2:-2, 3:-1] + u[1:-3, 2:-2] + u[3:-1, 2:-2] - 4*u[2:-2, 2:-2]",
        "u:[9,9]",
    ),
    (
        "trapezoid",
        "sum((y[2:-1] + y[1:-2])*(t[2:-1] - t[1:-2]))/2",
        "y,t:[16]",
    ),
    (
        "huber",
        "where(abs(a - b) < 1, 0.5*(a - b)**2, abs(a - b) - 0.5)",
        "a,b:float32[16]",
    ),
    (
        "attention",
        "s = q @ k.T/4\nt = exp(s - max(s, axis=1, keepdims=True))\nt/sum(t, axis=1, keepdims=True) @ v",
        "q,k,v:float32[8,8] in [-30,30]",
    ),
)  # fmt: skip


def _swapped(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub | ast.Div | ast.MatMult):
        yield ast.BinOp(node.right, node.op, node.left)


def _wrong_axis(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.keyword) and node.arg == "axis":
        yield ast.keyword("axis", ast.Constant(0 if ast.literal_eval(node.value) else 1))
        yield ast.keyword("axis", ast.Constant(None))


def _dropped_term(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield node.left


def _is_guarded(node: ast.AST) -> bool:
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add)
    return is_sum and isinstance(node.right, ast.Constant) and 0 < node.right.value < _GUARD_TERM


def _moved_epsilon(node: ast.AST) -> Iterator[ast.AST]:
    """Out of a call or into one, as it is or squared to match."""
    if isinstance(node, ast.Call) and _is_guarded(inner := node.args[0]):
        for power in (1, 0.5):
            yield ast.BinOp(
                ast.Call(node.func, [inner.left], []), inner.op, ast.Constant(inner.right.value**power)
            )
    if _is_guarded(node) and isinstance(call := node.left, ast.Call):
        for power in (1, 2):
            inside = ast.BinOp(call.args[0], node.op, ast.Constant(node.right.value**power))
            yield ast.Call(call.func, [inside], call.keywords)


def _shifted_slice(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.Slice) and node.lower and node.upper:
        yield ast.Slice(*(ast.Constant(ast.literal_eval(end) - 1) for end in (node.lower, node.upper)))


MUTATIONS: dict[str, Callable[[ast.AST], Iterator[ast.AST]]] = {
    "swapped operands": _swapped,
    "wrong axis": _wrong_axis,
    "dropped term": _dropped_term,
    "moved epsilon": _moved_epsilon,
    "off-by-one slice": _shifted_slice,
}


def _mutants(case: Case, mutate: Callable[[ast.AST], Iterator[ast.AST]]) -> list[Case]:
    tree = ast.parse(case.program.strip())
    # Copying with a memo puts the new node in the old one's place.
    texts = [
        ast.unparse(copy.deepcopy(tree, {id(old): new})) for old in ast.walk(tree) for new in mutate(old)
    ]
    return list(map(case.with_program, Random(0).sample(texts, min(len(texts), _MOST_MUTANTS_OF_A_KIND))))


def _is_close(one: Case, other: Case, arrays: Mapping[str, Any], tolerance: float | None = None) -> bool:
    """As `assert_allclose` judges, at the tolerances that PyTorch's `assert_close` has for the dtype."""
    rtol, atol = (1.3e-6, 1e-5) if one.float_type is np.float32 else (1e-7, 1e-7)
    for want, have in zip(*(as_tuple(case.function()(**arrays)) for case in (one, other)), strict=True):
        finite = np.isfinite(want)
        close = np.isclose(have, want, *((tolerance, 0) if tolerance else (rtol, atol)))
        if np.shape(want) != np.shape(have) or not close[finite].all():
            return False
    return True


def _really_differs(one: Case, other: Case) -> bool:
    """Whether they are 0.1% apart in float64 on any of twenty times as many examples as a method gets."""
    sampler = Sampler(one.inputs, near=[1e-4, 1e-8, 1e-12])
    draws = (sampler.draw(10**6 + seed) for seed in range(20 * _EXAMPLES))
    return not all(
        _is_close(one, other, {k: x.astype(float) for k, x in arrays.items()}, 1e-3) for arrays in draws
    )


def _by_algsimp(one: Case, other: Case) -> bool:
    try:
        assert_equivalent(one.program, other.program, one.inputs, examples=_EXAMPLES)
    except AssertionError:
        return True
    return False


def _by_normal_draws(one: Case, other: Case) -> bool:
    """Standard normal values, or uniform ones in a declared range."""
    random = np.random.default_rng(0)

    def draw(spec: Spec) -> Any:
        values = random.uniform(*spec.range, spec.shape) if spec.range else random.normal(size=spec.shape)
        return np.asarray(values, spec.dtype)

    return not all(
        _is_close(one, other, {k: draw(x) for k, x in one.inputs.items()}) for _ in range(_EXAMPLES)
    )


def _by_hypothesis(one: Case, other: Case) -> bool:
    def arrays(name: str, spec: Spec) -> st.SearchStrategy[Any]:
        low, high = (float(spec.dtype.type(end)) for end in drawn_bounds(name, spec, False))
        return hypothesis_numpy.arrays(spec.dtype, spec.shape, elements={"min_value": low, "max_value": high})

    strategy = st.fixed_dictionaries({name: arrays(name, spec) for name, spec in one.inputs.items()})
    settings = hypothesis.settings(max_examples=_EXAMPLES, database=None, phases=[hypothesis.Phase.generate])
    try:
        hypothesis.find(strategy, lambda x: not _is_close(one, other, x), settings=settings, random=Random(0))
    except NoSuchExample:
        return False
    return True


METHODS = {
    "assert_equivalent": _by_algsimp,
    "assert_allclose, normal draws": _by_normal_draws,
    "assert_allclose, hypothesis.extra.numpy": _by_hypothesis,
}


def _runs_alike(one: Case, other: Case) -> bool:
    """A mutant that raises or has another shape would be found by any test."""
    try:
        outputs = [as_tuple(case.function()(*one.sample())) for case in (one, other)]
    except (ArithmeticError, ValueError):
        return False
    return [np.shape(x) for x in outputs[0]] == [np.shape(x) for x in outputs[1]]


def mutants(cases: Sequence[Case]) -> Iterator[Table]:
    """Planted bugs that assert_equivalent misses, beside assert_allclose."""
    totals, misses, details = Counter[str](), Counter[tuple[str, str]](), []
    for case in [*cases, *(declared(*layer) for layer in LAYERS)]:
        small = case.with_specs(lambda x: Spec([min(n, _LONGEST_AXIS) for n in x.shape], x.dtype, x.range))
        trials = [(kind, x) for kind, mutate in MUTATIONS.items() for x in _mutants(small, mutate)]
        trials = [(kind, x) for kind, x in trials if _runs_alike(small, x) and _really_differs(small, x)]
        for kind, other in [*trials, ("true twins rejected", small.with_program(str(small.simplify())))]:
            is_twin = kind not in MUTATIONS
            for row in (kind,) if is_twin else (kind, "all mutants"):
                totals[row] += 1
            for method, rejects in METHODS.items():
                if rejects(small, other) == is_twin:
                    misses.update((row, method) for row in ((kind,) if is_twin else (kind, "all mutants")))
                    details.append(
                        {"case": case.name, "kind": kind, "method": method, "program": other.program}
                    )
    rows = [
        {"missed": row, "of": totals[row], **{method: misses[row, method] for method in METHODS}}
        for row in (*MUTATIONS, "all mutants", "true twins rejected")
    ]
    yield Table("Planted bugs", rows)
    yield Table("Wrong verdicts", details, detail=True)
