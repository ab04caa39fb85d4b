"""Random tensor programs keep the contract as text, as source and in calls."""

from random import Random

import pytest

import algsimp
from algsimp.testing.tensor_programs import random_tensor_program
from tools.referee import first_fault


@pytest.mark.parametrize("start", range(0, 120, 30))
def test_random_programs_keep_the_contract(start):
    for seed in range(start, start + 30):
        example = random_tensor_program(Random(seed), depth=3)
        mode = ("safe", "safe", "safe", "exact", "fast")[seed % 5]
        assert first_fault(example, mode, seed, calls=seed % 10 == 0) is None, (seed, example)


def test_many_random_programs_are_rewritten():
    examples = [random_tensor_program(Random(seed), depth=3) for seed in range(40)]
    steps = [set(algsimp.simplify(*example).answer.rules_used) for example in examples]
    assert sum("order_contractions" in own for own in steps) >= 8
    assert sum("simplify_layout" in own for own in steps) >= 8
