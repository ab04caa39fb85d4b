"""A Hypothesis strategy for Python functions that strain the drop-in law.

A function is `f(x, y, s, n, box)`: two vectors, a float, an integer and a list. Its module holds a vector
`W`, a number `K`, a list `LOG`, an object `state` and helpers. A, B and C stand for vectors in scope.
"""

import collections

from hypothesis import strategies as st

Pair = collections.namedtuple("Pair", "first second")
MODULE = """
import copy, math, warnings
import numpy as np

K, LOG, LAST = 2.0, [], None

class State:
    def __init__(self):
        self.scale, self.buffer, self.kept = 1.5, np.linspace(1, 2, 6), None
    @property
    def twice(self):
        return self.buffer * 2
    def blend(self, v, weight=0.25):
        return v * weight + self.buffer * self.scale
    def __iter__(self):
        for k in range(2):
            self.buffer += k + 1
            yield self.buffer

class Point:
    unit = 0.5
    def __init__(self, v, size):
        self.v, self.size = v, size
    def scaled(self):
        return self.v * self.size * self.unit

def helper(v, shift=1):
    return np.asarray(v, dtype=float) * K - shift

def decorated(*args, **keywords):
    return helper(*args, **keywords)

def overwrite(v):
    np.asarray(memoryview(v))[0] = -3

def counter():
    total = 0.0
    def add(v):
        nonlocal total
        total = total + v
        return total
    return add

state, accumulate, W = State(), counter(), np.linspace(-1, 2, 6)
"""

ARITHMETIC = """
A + B; A * s; A - n; A / (B * B + 1); -A; abs(A); A ** 2; np.sqrt(abs(A)); np.where(A > B, A, s)
np.maximum(A, B * 0.5); A * K + W; A.sum() * B; A[0] * B; A / len(B); np.floor(A * 3); A % 2; A * (s / 2 - 1)
A * (s if s > 1 else -s); A * math.cos(s); A * max(abs(s), 1.0)
 np.clip(A, 0, s); A * (1 / (s - 2.5))
helper(A); decorated(A, shift=s); state.blend(A); state.twice - A; sum([A, B, C]); sum(v * 2 for v in (A, B))
np.select([A > 1, B > 1], [A, B * 2], s); np.piecewise(A * 1.0, [A > 1], [lambda v: v * 2, 0.5])
Point(A + 1, K).scaled(); np.isclose(A, B) + C
 np.zeros_like(A); np.ones(A.shape); np.full(6, s); A * np.float32(s); A + A.max()
np.concatenate([A[1:], B[:1]]); np.stack([A, B]).T[:, 1]; A * (type(B) is np.ndarray); A * (B is C)
"""
VIEWS = """
A; A[::-1]; A[:]; A[...]; A.T; A.reshape(2, 3).ravel(); A.reshape(2, 3).T.ravel(); A[None][0]; np.asarray(A)
np.atleast_1d(A); np.diag(np.outer(A, B)); np.einsum("i->i", A); np.float64(A); np.atleast_1d(A, B)[1]
A.real; A.astype(float, copy=False); A.astype('float32'); A.copy(); np.array(A)
copy.copy(A); np.broadcast_arrays(A, s)[0]; np.broadcast_arrays(A[0], B)[0] + 0; np.broadcast_to(A, (2, 6))[1]
W; state.buffer
[A, B][n % 2]; Pair(A, B).second; {'a': A}.get('a'); next(iter((A, B)))
list(map(np.asarray, (A, B)))[1]; (A * 1j).imag; (A + 1j * B).real
"""
LEFT_TO_NUMPY = """
np.sort(A); np.roll(A, n); A[np.argsort(B)]; np.cumsum(A); A * float(B.mean()); np.array(A.tolist())
A * int(B[0] > 1); np.frombuffer((A * 1.0).astype(float).tobytes()) + 0; accumulate(A); A * len(B[B > 1])
A * B[B > 1].sum(); A * np.array([B[B > 1], C[B > 1]]).sum()
 np.fromiter((v for v in A), float); A * float(f'{B[0]:.1f}')
"""
STATEMENTS = """
A += B; A *= s; A[0] = n; A[1:] += B[1:]; A[A > 1] = s; A[B > 1] *= 2; A[B > 1] = C[B > 1] - 1; A[...] = B
A[:] = s; np.add(A, 1, out=B); np.multiply(A, B, C); np.divide(1, A, out=B, where=A > 1); A.sort(); A.fill(s)
np.place(A, B > 0, C); A[B > 1] = np.asarray(C[B > 1]).copy(); A.reshape(2, 3)[B[:2] > 1, 1] *= 3
np.copyto(A, B, where=C > 1); np.place(A, B > 1, np.extract(B > 1, C) * 2); np.putmask(A, B > 1, C)
np.clip(A, 0, 2, out=A); A.flat[1] = s; overwrite(A); W[0] += 1; np.negative(W, out=W); state.buffer *= 0.5
state.kept = A; state.kept = (A * 2, [B]); state.scale = s; LOG.append(A * 2); LOG.append({'sum': A.sum()})
LAST = A + 1; K = K + 1; box.append(A - 1); box[0] = A * 3; box += [B.max()]; LOG.append(repr(A[0]))
A[1:] = A[:-1] * s + B[1:] / 2; A[n:] += B[n:] * C[n:] - K; A -= B * s + W * n; A[:] = -B * s + n
state.buffer[::2] = (A[1::2] + state.scale) * 2; box[0] = A * s + B; A[B > 1] = s * 2 + n
LOG.append(len(A)); A[np.where(B > 1)] = C[np.where(B > 1)] * 2; A[B.nonzero()[0]] -= s
A[np.where(B > 1)] = np.where(B > 1)[0] + 1; A[1:] = B[1:] * 2 + C[:-1]; A[::-1] = B * s + 1
 LOG.insert(0, A * 1); box[-1] = (A + 1,); box.append(A / 2) or box.pop(0)
 warnings.warn('note'); A.shape = (6,)
"""
BLOCKS = """
if A.sum() > 8:; if (A > 2.5).any():; if s > 1:; if n:; if isinstance(A, np.ndarray):; for _ in range(n):
for _ in range(2):; for n in range(3):; for _ in range(3):; for A in state:; for _ in A[:2]:
with np.errstate(invalid='ignore'):; try:; with np.errstate(all='raise'):
"""
FAILURES = "raise KeyError(A[0]); A[7]; A + B[:4]; A.nothing; 1 / (A - A); assert A.min() > 0.6; A.name = 'a'"
RESULTS = """
A; A, B; A + B; A * 2, B[1:]; {'a': A, 'b': [B, s]}; Pair(A * 1, None); A.sum(); float(A[0] * 2); A[B > 1]
np.where(s > 1, s, 0.0) * A, np.where(s > 1, s, 0.0); A, A, B.T
(A + 1, abs(s), -s, s / 2, n // 2, s > 1, round(s), np.sqrt(s))
np.nonzero(A > 1); Point(A, s).scaled(); box; np.array([A[0] * s, -B[1]])
"""


def _forms(*texts):
    return st.sampled_from([x.strip() for text in texts for x in text.strip().replace("\n", ";").split(";")])


@st.composite
def functions(draw):
    """The source of `f`. About a third have no effects, and so may be formulas."""
    names, lines = ["x", "y"], ["def f(x, y, s, n, box):", "    global K, LAST"]

    def fill(form):
        form = form.replace("LAST", "@")
        for letter in "ABC":
            form = form.replace(letter, draw(st.sampled_from(names))) if letter in form else form
        return form.replace("@", "LAST")

    is_pure = draw(st.integers(0, 2)) == 0
    for k in range(draw(st.integers(2, 8))):
        choice = draw(st.integers(0, 4 if is_pure else 9))
        if choice < 6:
            forms = _forms(*[ARITHMETIC, VIEWS, LEFT_TO_NUMPY][(choice > 2) + (choice > 4) :][:1])
            lines.append(f"    t{k} = {fill(draw(forms))}")
            names.insert(0, f"t{k}")
        elif choice < 9:
            lines.append(f"    {fill(draw(_forms(STATEMENTS)))}")
        else:
            lines.append(f"    {(head := fill(draw(_forms(BLOCKS))))}")
            lines.append(f"        {fill('A = ' + draw(_forms(ARITHMETIC)))}")
            lines.append(f"        {fill(draw(_forms(STATEMENTS, FAILURES)))}")
            lines += ["    except (ArithmeticError, LookupError, AttributeError):", "        s = -s"] * (
                head == "try:"
            )
    return "\n".join([*lines, f"    return {fill(draw(_forms(RESULTS)))}"])


CHANGES = _forms("""
pass; pass; K += 0.5; W[2] = 7; W = W * 2; state.scale = 3; state.buffer[1] = 0; helper.__defaults__ = (5,)
state.blend = lambda v: v * 3; State.twice = property(lambda self: self.buffer * 3)
helper.__code__ = (lambda v, shift=0: v * 7.0).__code__; abs = np.square; Point.unit = 4
""")
"""What a caller may do to the module between two calls."""
ARGUMENTS = _forms("""
X, Y, 1.5, 1; X, Y, 1.5, 1; X, Y, 0.5, 2; X, Y, 2.5, 0; X, X, 1.5, 1; W, Y, 1.5, 1
state.buffer, Y[::-1], 1.5, 1
X.astype('float32'), Y, 1.5, 1; X, Y, np.float64(1.5), 1; X, Y.astype(int), 2, 1; X.astype('>f8'), Y, 1.5, 1
""")
