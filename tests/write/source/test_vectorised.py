import numpy as np
import pytest

from algsimp.ir.program import Spec
from algsimp.read.text.reader import read_text
from algsimp.write.source import vectorised
from algsimp.write.source.module import numpy_source
from tests.write.source.test_module import define

SIZE = 8192


@pytest.fixture(autouse=True)
def _scalar_loops(monkeypatch):
    monkeypatch.setattr(vectorised, "has_vector_loop", lambda name, dtype: False)


def source_of(text, dtype="f8", bounds=None, size=SIZE):
    return numpy_source(read_text(text, {"x": Spec((size,), dtype, bounds)}))


@pytest.mark.parametrize(
    ("text", "dtype", "bounds"),
    [
        *[("log1p(x)", dtype, bounds) for dtype in ("f4", "f8") for bounds in ((-1, 8), (-0.99, 1e30))],
        *[("logaddexp(0, x)", dtype, (-80, 1e30)) for dtype in ("f4", "f8")],
        *[("log10(x)", dtype, (0, 1e30)) for dtype in ("f4", "f8")],
        ("tan(x)", "f4", (-1e6, 1e6)),
    ],
)
@np.errstate(all="ignore")
def test_a_formula_is_within_a_few_ulps_at_every_magnitude(text, dtype, bounds):
    rng = np.random.default_rng(0)
    x = (
        rng.choice([-1, 1], SIZE)
        * 10 ** np.r_[rng.uniform(-30, 30, SIZE // 2), rng.uniform(-2, 2, SIZE // 2)]
    )
    x[:3] = 0, *bounds
    x = np.clip(x, *bounds).astype(dtype)
    source = source_of(text, dtype, bounds)
    assert "log1p" not in source and f"{text.partition('(')[0]}(" not in source
    wanted = eval(text, vars(np) | {"x": x.astype("f8")}).astype(dtype)
    np.testing.assert_allclose(define(source)(x), wanted, 5 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(
    ("text", "bounds", "size"),
    [
        ("log1p(x)", None, SIZE),
        ("log1p(x)", (-1, 9), SIZE),
        ("log1p(x)", (0, 1), 100),
        ("log1p(x) > 0.5", (0, 1), SIZE),
        ("sqrt(x - log1p(x))", (0, 1), SIZE),
        ("exp(-1/log1p(x))", (0, 9), SIZE),
    ],
)
def test_the_function_stays_where_a_formula_could_be_wrong_or_slower(text, bounds, size):
    assert "log1p" in source_of(text, bounds=bounds, size=size)


def test_the_function_stays_where_numpy_has_a_vector_loop(monkeypatch):
    monkeypatch.setattr(vectorised, "has_vector_loop", lambda name, dtype: True)
    assert "log1p" in source_of("log1p(x)", bounds=(0, 1))
