"""The layout that is predicted for a value is the one that NumPy gives it."""

import numpy as np
import pytest

from algsimp import Spec
from algsimp.analysis.strides import strides
from algsimp.contract.summation import longest_run
from algsimp.read.text.reader import read_text

SHAPES = {"A": (4, 6), "T": (3, 4, 6), "x": (4,)}


@pytest.mark.parametrize(
    "text",
    [
        "A.T*2", "A.T*x", "A.T*A.reshape(6, 4)", "T[:, ::2, 1]", "T[::-1, None]", "diag(A[:, :4])",
        "T.T.reshape(24, 3)", "transpose(T, (1, 2, 0)).reshape(24, 3)", "T.T.reshape(2, 3, 4, 3)",
        "sum(T.T, axis=1)", "broadcast_to(x, (5, 4))", "A.T[:, :, None]*A.T[:, None]", "A.T @ A",
        "hstack([A.T, A.T])", "hstack([A.T, A.reshape(6, 4)])",
    ],
)  # fmt: skip
def test_strides_are_numpys(text):
    [node] = read_text(text, {name: Spec(shape) for name, shape in SHAPES.items()}).outputs
    value = eval(text, vars(np) | {name: np.ones(shape) for name, shape in SHAPES.items()})
    assert strides(node) == tuple(
        abs(step) // 8 * (n > 1) for step, n in zip(value.strides, value.shape, strict=True)
    )


@pytest.mark.parametrize(
    ("text", "is_sequential"),
    [
        ("sum(L)", False),
        ("sum(L, axis=0)", True),
        ("sum(L.T, axis=1)", True),
        ("sum(L[:, 0])", False),
        ("L.T @ L", False),
        ("L[::-1, 0] @ L[:, 1]", True),
    ],
)
def test_long_sums_are_known_to_be_pairwise_or_in_sequence(text, is_sequential):
    [node] = read_text(text, {"L": Spec((50_000, 3))}).outputs
    assert (longest_run(node) == 50_000) == is_sequential
