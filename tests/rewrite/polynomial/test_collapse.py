"""Lagrange's equations as SymPy derives them, unsimplified. The systems are model-written."""

import functools

import numpy as np
import pytest
import sympy as sp
from sympy import cos, sin

import algsimp
from algsimp.ir.interpret import interpret

t = sp.Symbol("t")
m, g, a, b, w = sp.symbols("m g a b w", positive=True)
p, q, s = (sp.Function(name)(t) for name in "pqs")


def particle(*position):
    """The Lagrangian of a mass under gravity, which acts along the last axis."""
    return m * sum(x.diff(t) ** 2 for x in position) / 2 - m * g * position[-1]


def on_sphere(radius, polar, azimuth):
    return particle(
        radius * sin(polar) * cos(azimuth), radius * sin(polar) * sin(azimuth), -radius * cos(polar)
    )


def heavy_top():
    nod, turn, spin = p.diff(t), q.diff(t), s.diff(t)
    across = (turn * sin(p) * sin(s) + nod * cos(s)) ** 2 + (turn * sin(p) * cos(s) - nod * sin(s)) ** 2
    return a * across / 2 + b * (turn * cos(p) + spin) ** 2 / 2 - m * g * cos(p)


SYSTEMS = {
    "hoop": (on_sphere(a, p, w * t), [p]),
    "spherical": (on_sphere(a, p, q), [p, q]),
    "spring": (on_sphere(q, p, w * t) - b * (q - a) ** 2 / 2, [q, p]),
    "top": (heavy_top(), [p, q, s]),
}


@functools.cache
def equations(name):
    lagrangian, coordinates = SYSTEMS[name]
    return sp.Matrix([lagrangian.diff(x.diff(t)).diff(t) - lagrangian.diff(x) for x in coordinates])


def accelerations(name):
    unknowns = [x.diff(t, 2) for x in SYSTEMS[name][1]]
    return equations(name).jacobian(unknowns).LUsolve(-equations(name).subs(dict.fromkeys(unknowns, 0)))


def old_and_new(result, **given):
    """The values of the program as written and of the answer's text, with no guard."""
    generator = np.random.default_rng(0)
    arrays = {name: generator.uniform(0.2, 3, 500) for name in result.original.inputs}
    arrays |= {name: np.resize(values, 500) for name, values in given.items()}
    with np.errstate(all="ignore"):
        return [np.array(interpret(program, arrays)) for program in (result.original, result.program)]


@pytest.mark.parametrize(
    ("name", "form", "most"),
    [
        ("hoop", accelerations, 15),
        ("spherical", equations, 30),
        ("spherical", accelerations, 22),
        ("spring", equations, 36),
        ("spring", accelerations, 36),
        ("top", equations, 48),
        ("top", accelerations, 65),
    ],
)
def test_equations_of_motion_collapse(name, form, most):
    result = algsimp.simplify(form(name))
    assert sum(bool(node.args) for node in result.program.nodes()) <= most
    want, have = old_and_new(result)
    np.testing.assert_allclose(have, want, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", ["spherical", "top"])
def test_the_text_is_finite_on_the_axis_wherever_numpy_is(name):
    want, have = old_and_new(algsimp.simplify(accelerations(name)), p=[0, 1e-20, -1e-9, np.pi])
    assert np.isfinite(want).any()
    assert np.isfinite(have[np.isfinite(want)]).all()


def test_a_difference_in_a_collapsed_sum_stays_closed():
    result = algsimp.simplify(equations("spring")[0])
    rest = np.random.default_rng(1).uniform(1, 2, 500)
    want, have = old_and_new(result, a=rest, q=rest, b=1e15)
    np.testing.assert_allclose(have, want, rtol=1e-9, atol=1e-9)
