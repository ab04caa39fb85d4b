"""The user's code that the stored pickles refer to."""

import numpy as np

import algsimp


def damped(x, rate):
    return np.exp(-rate * x) * np.exp(-x)


@algsimp.jit
def softplus(x):
    return np.log(1 + np.exp(x))


def unit_cost(node):
    return 1.0
