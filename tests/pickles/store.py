"""Stores one pickle of each kind, made by the installed release: python -m tests.pickles.store NAME.pickle"""

import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import sympy as sp

import algsimp
from algsimp import Budget, Spec, research
from tests.pickles import functions


def examples():
    x, y = sp.symbols("x y")
    scaled = {"x": Spec(("n", 3), "float32", range=(0.5, 2)), "w": (3,)}
    return {
        "text": algsimp.simplify("t = x*w\n(sum(t/x, axis=1), (t.T @ t)[0, 1:], sigmoid(t))", scaled),
        "constants": algsimp.simplify("k*x + k*y", constants={"k": np.arange(3.0)}, mode="fast"),
        "function": algsimp.simplify(functions.damped, {"x": (4,), "rate": ()}, budget=Budget(rounds=2)),
        "lambda": algsimp.simplify(lambda x: x * 2 * 3, {"x": (4,)}),
        "matrix": algsimp.simplify(sp.Matrix([[x * y + x, sp.log(1 + y)]])),
        "options": algsimp.simplify(
            "tanh(x)*cosh(x)",
            rules=["default,-trig", "real mine: tanh(x)*cosh(x) -> sinh(x)"],
            cost=functions.unit_cost,
            extractor=research.ilp,
        ),
        "decorated": functions.softplus,
        "jitted": algsimp.jit(functions.damped, mode="exact", budget="low"),
        "lambdified": algsimp.lambdify((x, [y]), [x * y, sp.sin(x)]),
        "settings": (Spec((2,), "int8"), Budget(seconds=3), research.RuleSet.of("logexp"), research.tree),
    }


def later_examples():
    """What 0.1.0 could not read."""
    rules = "define sq(x) = x*x\ndefine cube(x) = sq(x)*x\nreal merge: cube(x)*cube(y) -> cube(x*y)\n"
    square = {"A": (4, 4), "b": (4,)}
    return {
        "defined": algsimp.simplify("cube(a)*cube(b)", rules=rules),
        "tensors": algsimp.simplify("diag(A @ A), inv(A) @ b, einsum('ij,j,i', A, b, b), norm(b)", square),
        "special": algsimp.simplify(
            "{'p': keep(j0(x)/3) + log(gamma(x)), 'z': abs(exp(1j*x)*x)}", cost="size"
        ),
    }


if __name__ == "__main__":
    stored = {name: pickle.dumps(value) for name, value in (examples() | later_examples()).items()}
    stored["by value"] = cloudpickle.dumps(
        (algsimp.keep, algsimp.jit, algsimp.evaluate, algsimp.AlgsimpError)
    )
    stored["public names"] = pickle.dumps({name: getattr(algsimp, name) for name in algsimp.__all__})
    Path(sys.argv[1]).write_bytes(pickle.dumps(stored))
