"""The former home of the SymPy writer."""

from algsimp.write.sympy.expressions import to_sympy
from algsimp.write.sympy.results import fits_a_page, latex

__all__ = ["fits_a_page", "latex", "to_sympy"]
