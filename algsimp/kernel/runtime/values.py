"""The types of what goes into a compiled function, and of what comes out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from algsimp.ir.node import Array

Operand: TypeAlias = Array | np.generic | complex
"""An array, a NumPy scalar or a Python number."""
Returned: TypeAlias = Array | np.generic | tuple[Array | np.generic, ...]
"""A program's one output, or all of them. As in NumPy, one with no axes is a scalar."""
Function: TypeAlias = Callable[..., Any]
"""Generated code, whose parameters and result depend on the program that it was made from."""
