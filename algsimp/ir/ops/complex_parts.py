"""The parts of a complex number."""

from __future__ import annotations

import numpy as np

from algsimp.ir.ops.record import EXACT, Traits, named, record, ufunc

_PART: Traits = {**EXACT, "complex_only": True, "continuous": True}

RECORDS = (
    record("real", np.real, _PART, named("real"), cost=0.25, returns="real", view=True, sympy="re"),
    record("imag", np.imag, _PART, named("imag"), cost=0.25, returns="real", view=True, sympy="im"),
    ufunc("conjugate", _PART, named("conj"), aliases=("conj",), sympy="conjugate"),
    record("angle", np.angle, complex_only=True, cost=24, rounds=True, returns="real",
           expansion="arctan2(imag(x), real(x))", sympy="arg", aten=("angle",)),
)  # fmt: skip
