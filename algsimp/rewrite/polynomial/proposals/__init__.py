"""Cancelled, factored and trigonometric forms of a program's rational parts, proposed by SymPy.

`parts` finds the parts, `generators` and `expansion` turn one into a quotient of polynomials, `spelling`
writes that back in several ways, and `choice` takes the cheapest that `checks` accepts. Only SymPy's
sparse polynomial rings are used, under bounds on size and degree, so nothing can hang.
"""

from algsimp.rewrite.polynomial.proposals.choice import proposals

__all__ = ["proposals"]
