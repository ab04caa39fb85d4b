"""Random differentiable programs with room for algebra, in names that PyTorch and JAX spell alike."""

import random
import re

import numpy as np

SIDE = 24
# M and N stand for matrices, V and W for vectors.
ELEMENTWISE = [
    "M*N + M*2", "M/(2 + N*N) + N/(2 + N*N)", "xp.exp(M)*xp.exp(-N)", "M*M*M + 3*M*M", "xp.sqrt(1 + M*M)**3",
    "xp.log(1 + xp.exp(M))", "1/(1 + xp.exp(-M))", "xp.sin(M)/3/7*N", "-(-M)*V[:, None]*W[:, None]*0.5",
    "xp.tanh(M) - N", "xp.abs(M)*xp.abs(M)", "xp.maximum(M, N)*2*3", "xp.where(M > 0.25, N, M*N*2*V)",
    "xp.floor(M*3/7) + N", "xp.exp(M) - 1", "M*N/N", "M - M + N", "0*M + N", "xp.exp(xp.log(M*M))",
    "(1 + M*M)**xp.tanh(N)", "(1 + M*M)**-1.5",
]  # fmt: skip
TENSOR = [
    "M @ N / 8", "M.T", "xp.diag(V) @ M", "xp.outer(V, W)", "M - M.mean(0)", "xp.cumsum(M, 0)/8",
    "(M @ N).sum(0)[None]*M/64", "M @ N @ xp.outer(V, W)/64", "xp.diag(xp.diag(M @ N))/8 + N",
    "(M[:, :, None]*N[None]).sum(1)/8", "xp.trace(M @ N)/64*M", "(M @ N)[1][None, :]/8 + M",
    "xp.einsum('ij,j,jk->ik', M, V, N)/8", "M.reshape(4, -1).T.reshape(N.shape)*N",
]  # fmt: skip


def program(seed, idioms):
    """The text of a function `f(xp, a, b, u, v)` that returns two matrices."""
    choose = random.Random(seed).choice
    matrices, lines = ["a", "b"], []
    for step in range(3):
        slots = {"M": matrices[-1], "N": choose(matrices), "V": choose("uv"), "W": choose("uv")}
        lines.append(
            f"t{step} = " + re.sub(r"\b[MNVW]\b", lambda slot, slots=slots: slots[slot[0]], choose(idioms))
        )
        matrices.append(f"t{step}")
    return "\n    ".join(["def f(xp, a, b, u, v):", *lines, f"return {matrices[-1]}, {choose(matrices)}*u*v"])


def define(text):
    names = {}
    exec(text, names)
    return names["f"]


def arguments(seed, dtype, special=False):
    """With `special`, the first matrix holds zeros, NaN and infinities."""
    generator = np.random.default_rng(seed)
    arrays = [generator.uniform(-1, 1, shape).astype(dtype) for shape in [(SIDE, SIDE)] * 2 + [SIDE] * 2]
    if special:
        arrays[0][0, :4] = 0, np.nan, np.inf, -np.inf
        arrays[1][1, :4] = 0, np.nan, np.inf, -np.inf
    return arrays


def assert_close(have, want):
    """Equal to rounding where `want` is finite, and nowhere finite where it is not."""
    have, want = np.asarray(have), np.asarray(want)
    assert (have.shape, have.dtype) == (want.shape, want.dtype)
    finite = np.isfinite(want)
    assert not np.isfinite(have[~finite]).any()
    tolerance = 200 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0
    scale = np.abs(want[finite]).max(initial=1)
    np.testing.assert_allclose(have[finite], want[finite], rtol=tolerance, atol=tolerance * scale)
