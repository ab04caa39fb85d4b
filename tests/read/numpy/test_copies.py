"""A sum with NumPy's bits reads its operand as NumPy lays it out."""

import numpy as np
import pytest

import algsimp
from algsimp.contract.bits import same_bits
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text

NAMES = {name: getattr(np, name) for name in np.__all__}


def layouts(dtype):
    whole = np.random.default_rng(0).normal(size=(200, 120, 2)).view(complex)[..., 0]
    whole = whole.astype(dtype) if dtype is complex else whole.real.copy()
    return [whole[::2, :50], whole[:100, :100:2], whole[:50, :100].T, whole[:100, :50].copy()]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ("real(x)", complex), ("x.imag", complex), ("array(x)", float), ("np.asarray(x)", float),
        ("+x", float),
        ("x.astype(float64)", float), ("x.astype(float64, copy=False)", float), ("conj(x)", float),
        ("x.conj()", float), ("x.copy()", float), ("copy(x)", float), ("keep(x)", float),
        ("x[:, :1].ravel()[None]", float), ("x[:, 0].flatten()[None]", float),
        ("flipud(x).T", float), ("fliplr(x)", float), ("rot90(x, 3)", float), ("hsplit(x, 2)[1]", float),
        ("array_split(x, 7, 1)[5]", float), ("polyval([1.0, 2.0], x)", float),
        ("select([x > 0], [x], 1)", float), ("full((100, 50), x[0])", float),
    ],
)  # fmt: skip
def test_sums_and_products_follow_the_layout(value, dtype):
    text = "t.sum(), t.sum(axis=0), t[0] @ t[-1]"
    exec(f"def written(x):\n t = {value}\n return {text}", scope := {**NAMES, "np": np, "keep": algsimp.keep})
    written, text, inputs = scope["written"], f"t = {value}\n{text}", {"x": layouts(dtype)[0]}
    result = algsimp.simplify(text, inputs, mode="exact")
    exec(result.source(), scope)
    ways = {
        "reading": lambda x: interpret(read_text(text, inputs), {"x": x}),
        "text": lambda x: interpret(read_text(str(result), inputs), {"x": x}),
        "source": scope["simplified"],
        "call": result,
        "function": algsimp.simplify(written, inputs, mode="exact"),
        "jit": algsimp.jit(written, mode="exact"),
    }
    for k, x in enumerate(layouts(dtype)):
        for name, way in ways.items():
            for want, have in zip(written(x), way(x), strict=True):
                assert same_bits(np.asarray(want), np.asarray(have)).all(), (name, k)
