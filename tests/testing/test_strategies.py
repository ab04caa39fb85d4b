from random import Random

import numpy as np
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

from algsimp import AlgsimpError, Spec
from algsimp.ir.operators import OPERATORS
from algsimp.read.text.reader import read_text
from algsimp.testing import arguments, arrays, programs, specs
from algsimp.testing.generate import DTYPES, random_program, random_specs
from algsimp.testing.samples import Sampler

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)


@quick
@given(specs(), st.data())
def test_arguments_fit_their_specs_and_broadcast(inputs, data):
    drawn = data.draw(arguments(inputs))
    np.broadcast_arrays(*drawn.values())
    for name, spec in inputs.items():
        low, high = spec.range or (-np.inf, np.inf)
        values = drawn[name].astype(float)
        assert drawn[name].dtype == spec.dtype
        assert all(isinstance(a, str) or a == b for a, b in zip(spec.shape, values.shape, strict=False))
        assert (np.isfinite(values) & (low <= values) & (values <= high)).all()


@quick
@given(programs({"t0": (2, 3), "n": Spec((3,), "int8")}))
def test_programs_use_the_given_inputs(example):
    assert list(read_text(*example).inputs) == ["t0", "n"]


def test_programs_reach_every_operator():
    seen = set()
    for random in map(Random, range(2000)):
        inputs = random_specs(random, "xyz", (*DTYPES, *["complex128"] * 8))
        seen |= {node.op for node in read_text(*random_program(random, inputs)).nodes()}
    assert set(OPERATORS) - seen <= {"size"}


@pytest.mark.parametrize(
    "awkward",
    [
        lambda x: np.isnan(x).any(),
        lambda x: (x == -np.inf).any(),
        lambda x: ((x != 0) & (abs(x) < 1e-38)).any(),
        lambda x: x.strides[0] < 0,
    ],
)
def test_any_data_is_awkward(awkward):
    strategy = arrays(Spec((2, 2), "float32", range=(0, 1)), any_data=True)
    assert awkward(find(strategy, awkward, settings=settings(quick, max_examples=2000)))


def test_arrays_are_varied():
    drawn = []

    @settings(quick, max_examples=100)
    @given(arrays(Spec((4, 16), "float32", range=(0, 1))))
    def collect(x):
        drawn.append(x)

    collect()
    assert np.median([len(np.unique(x)) for x in drawn]) > 32


def test_samples_reach_every_decade_of_a_range():
    sampler = Sampler({"x": Spec((4, 16), "float32", range=(0, 1))})
    values = np.concatenate([sampler.draw(seed)["x"] for seed in range(100)], axis=None)
    assert set(range(-37, 0)) <= set(np.floor(np.log10(values[values > 0])))


def test_a_large_array_still_shrinks():
    found = find(arrays(Spec((50, 50))), lambda x: x.max() > 5, settings=settings(quick, max_examples=300))
    assert len(np.unique(found)) < found.size / 10


def test_a_range_without_values_is_an_error():
    with pytest.raises(AlgsimpError, match="input n: no uint8 lies in the range"):
        arguments({"n": Spec((), "uint8", range=(-3, -1))})
