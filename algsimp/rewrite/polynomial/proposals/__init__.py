"""Cancelled, factored and trigonometric forms of a program's rational parts, proposed by SymPy.

`parts` finds the parts, and `generators` and `expansion` turn one into a quotient of polynomials. `spelling`
writes that back in several ways, of which `forms` keeps those that clause 2 allows. `choice` takes the
cheapest that `safety` accepts. Only SymPy's sparse polynomial rings are used, under bounds on size and
degree, so nothing can hang.
"""

from algsimp.rewrite.polynomial.proposals.choice import proposals

__all__ = ["proposals"]
