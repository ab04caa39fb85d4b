"""Results lie in memory as NumPy's do, so `ravel` and `reshape` copy the same ones."""

import itertools

import numpy as np
import pytest

from algsimp import jit
from algsimp.lazy import jitted
from tests.lazy.support import assert_same, check, draw

pytestmark = pytest.mark.usefixtures("no_trial")


@pytest.fixture(params=["formula", "lazy"])
def either_way(request, monkeypatch):
    if request.param == "lazy":
        monkeypatch.setattr(jitted.Jitted, "_as_formula", lambda *args: jitted._NO_RESULT)


def layout(array):
    order = np.argsort(np.abs(array.strides)).tolist()
    return order, array.flags.forc, array.flags.writeable, np.shares_memory(array, array.reshape(-1))


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "expression",
    [
        "(a * 2)[:, 1]",
        "(a * 2)[:3, :2]",
        "(a * 2)[:6:2, ::-1]",
        "(a * 2)[1:, 1:]",
        "(a + b).T[:2]",
        "np.diag(a @ b)",
        "(a + 1j * b).imag",
        "a * b + c",
        "a[0][:, None] * b[0] + c",
        "a[:, :, None] * b.T[None]",
        "(a[:, :, None] * b[None]).sum(1) * 2",
        "np.einsum('ij,jk->ki', a, b)",
        "np.zeros_like(a) + b.copy()",
    ],
)
def test_a_result_has_numpys_layout(expression):
    function = eval(f"lambda a, b, c: {expression}")
    fast = jit(function)
    for orders in ("CCC", "FFC", "CFF", "FFF"):
        args = [np.array(draw((20, 20), seed=k), order=order) for k, order in enumerate(orders)]
        have, want = fast(*args), function(*args)
        assert_same(have, want)
        assert layout(have) == layout(want), orders


@pytest.mark.parametrize("step", [1, 3, -1])
def test_a_write_through_ravel_reaches_only_a_contiguous_slice(step):
    def function(x):
        y = (x * 2 + 1)[10::step]
        y += 1
        y.ravel()[0] = 5
        return y

    check(function, (draw(30_000),))


def test_a_view_knows_its_base():
    check(lambda x: ((x * 2 + 1)[:5].base, (x * 3 + 1)[::4].strides), (draw(30_000),))


def test_a_small_slice_of_a_product_is_still_computed_alone():
    a = draw((300, 300))
    for column in itertools.starmap(jit(lambda a, b: (a @ b)[:, 0]), [(a, a + 1)] * 2):
        assert column.base.nbytes <= 2 * column.nbytes
