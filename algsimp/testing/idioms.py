"""The pieces that random programs are made of. Most can be rewritten, many only with care.

Capitals are slots: A, B, C for float or complex arrays; Z for complex ones; I, J for integer ones; P, Q for
boolean ones; X, Y for any of them; K, L for literals; N, M for small positive integers; T for an input's
dtype; R for a reduction; and AXES for its arguments.
"""

from __future__ import annotations

from algsimp.ir.operators import ELEMENTWISE

_ARITHMETIC = """
A + B; A - B; A*B; A/B; -A; A + K; K - A; A - K; K*A; A/K; K/A; A**N; A**K; A*B + C; A*I; A*P; A + X; abs(A)
"""
_CANCELLING = """
A - A; A/A; A + B - A; A - (A - B); A - B + B; (A - B) + (B - C); A*B/A; A/B*B; A/(A*B); A/B/C; A/(B/C)
A*B - B*A; A*B + A*C; A*B - A*C; A/C + B/C; A/C - B/C; A*(B + C) - A*B; (A + B)*K; (A - B)*C; (A - K)*L + B
K*A + L*A; A + A + A; K*A*L; A/K*L; K*(A + L); A + K + L; A + K - K; (A*K + B)/K; (A - B)/K*L; A + B + C; A*0
A*1; A + 0; 0 - A; A - 0.0; A/1; 0/A; A**0; A**1; -(-A); -A*-B; -(A - B); -A + B; A - -B; A*-1; 1/(1/A); A*A
A*A*A*B; A**N*A**M; A**N/A**M; (A**K)**L; A**K*A**L; A**K*B**K; (A*B)**N; A**B*A**C; (A**N)**(1/N); sqrt(A*A)
sqrt(A)**2; sqrt(A)*sqrt(B); A/sqrt(A); 1/sqrt(A); sqrt(A*A + B*B); cbrt(A)**3; abs(A)**2; A*A - B*B
(A + B)*(A - B); A*A + 2*A*B + B*B; (A + B)**2 - A*A; (A*A - B*B)/(A - B); 1/A + 1/B; A/(A + B)
K*A**3 + L*A**2 + A + N; A/(B + 1e-9); A/sqrt(B*B + 1e-5); (1 - A) + 1e-9; A*B + (1 - A)*C; B/A + C/A
abs(A)*abs(B); abs(-A); abs(K*A); A/abs(A); sign(A)*abs(A); square(-A); reciprocal(A)*B; rad2deg(deg2rad(A))
A + zeros_like(B); A*ones_like(B); A*full_like(B, K); zeros_like(X); A*float32(K); A + float64(K); A*B*C
"""
_EXPONENTIAL = """
exp(A); log(A); exp(log(A)); log(exp(A)); exp(A)*exp(B); exp(A)/exp(B); exp(A + B); exp(A)**K; exp(-A)*exp(A)
log(A) + log(B); log(A) - log(B); log(A*B); log(A/B); log(A**K); log(1/A); log(sqrt(A)); exp(K*log(A))
log(exp(A)*B); exp(log(A) + B); log(A)/log(2); 2**A; 10**A; log2(exp2(A)); log10(A)*K; sqrt(exp(A)); A/exp(B)
log(1 + A); log(A + 1); log(1 - A); exp(A) - 1; 1 - exp(-A); -1 + exp(A) + B; log(1 + exp(A)); log1p(exp(A))
log(exp(A) + exp(B)); log(1 - exp(A)); 1/(1 + exp(-A)); exp(A)/(1 + exp(A)); log(sigmoid(A)); 1 - sigmoid(A)
log(1 - sigmoid(A)); log1p(expm1(A)); expm1(log1p(A)); expm1(A) + 1; log(1 - A + 1e-9); exp(-A*A/2)
1 - erf(A); (exp(A) - exp(-A))/2; exp(A) + exp(-A); (exp(A) - 1)/(exp(A) + 1); A*(1 + erf(A/sqrt(2)))/2
log(A/(1 - A)); sin(A)**2 + cos(A)**2; sin(A)/cos(A); sin(A)*cos(A); 1 - cos(A); 1 - sin(A)**2; sin(-A)
cos(-A); cos(A - B); sin(A)*cos(B) - cos(A)*sin(B); cos(A)**2 - sin(A)**2; arcsin(sin(A)); sin(arcsin(A))
tan(arctan(A)); cosh(A)**2 - sinh(A)**2; sinh(A)/cosh(A); 1 - tanh(A)**2; tanh(-A); sin(A + pi)
cos(arctan2(A, B))
"""
_SPECIAL = """
log(gamma(A)); exp(gammaln(A)); gamma(A + 1)/gamma(A); gammaln(A + 1) - gammaln(A); A*gamma(A); A*log(B)
xlogy(A, B) + xlogy(C, B); xlogy(A, exp(B)); 1 - ndtr(A); log(ndtr(A)); ndtr(A) + ndtr(-A); 1 + erf(A)
logit(sigmoid(A)); sigmoid(logit(A)); logit(1 - A); sigmoid(A)/(1 - sigmoid(A)); log(cosh(A)); softmax(A AXES)
logsumexp(A AXES); log(softmax(A AXES)); log(sum(B*exp(A) AXES)); log(mean(exp(A) AXES)); j0(A)*B + j0(A)*C
sort(A*K); argsort(A); cumsum(A)/K; real(Z); imag(Z*A); conj(Z)*Z; abs(Z)**2; angle(Z); angle(Z*A)
angle(conj(Z)); conj(conj(Z)*A); exp(1j*Z)
real(Z)**2 + imag(Z)**2; log(Z*A) - log(A); sqrt(Z*Z); abs(exp(Z)); Z + conj(Z); (Z**K)**L; log(exp(Z))
"""
_STEPS = """
A < B; A > K; A == B; A*K >= B*K; A - B > 0; A + K < L; exp(A) > exp(B); -A < -B; A != A; A*A >= 0; ~(A < B)
floor(A/K); floor(floor(A)); A % K; A // K * K + A % K; rint(A*K)/K; sign(A*B); isnan(A - A)
astype(A/N, int32); where(P, A, B); where(A > 0, A, 0); where(A > B, A, B); where(P, A*C, B*C); where(P, A, A)
where(~P, K, A); where(A > 0, log(A), B); where(A != 0, B*A/A, C); where(A >= 0, sqrt(A)**2, abs(A))
where(P, where(P, A, B), C); maximum(A, 0); maximum(A, A); maximum(A, -A); maximum(A*K, B*K)
minimum(maximum(A, K), L); clip(A, K, L); maximum(A, B) + minimum(A, B); -maximum(-A, -B); maximum(exp(A), 0)
maximum(A + C, B + C); keep(A + B) - B; astype(X, T); astype(astype(X, T), float64); astype(A, float32)*B
(A + 12582912.0) - 12582912.0
"""
_INTEGER = """
I + J; I - J; I*J; -I; I + J - I; I*N + I*M; I*J + I; I*N // N; I // N * N + I % N; I // J; I % J; I // N // M
I/J; I/I; I*J/J; (I + J)/2; I**N; I*I*I; I*0; I - I; I % 1; I // 1; I // -N; I % -N; (I + N) % N; I*100*100
I << N; I >> N; I << N >> N; I & J; I | J & I; I ^ J ^ I; ~~I; ~I + 1; abs(I); abs(I) >= 0; I + 1 > I; I < J
I*N == J*N; I - J < 0; I*K; I + K; maximum(I, J); clip(I, N, 100); where(P, I, J); sqrt(I*I); I*P; sign(I)*I
P & Q; P | ~P; P & ~P; ~(P & Q); P ^ Q ^ P; P + Q; P*P; P | P & Q; P == Q; P*N; 1 - P; (P + P)*X
where(P, 1, 0); bitwise_count(I)
"""
_TENSOR = """
R(X AXES); R(A*K AXES); R(A + K AXES); R(A*B AXES); R(A + B AXES); R(-A AXES); R(A/B AXES); R(R(X AXES))
R(exp(A) AXES); R(log(A) AXES); R(I*N AXES); sum(A AXES) + sum(B AXES); A - mean(A AXES); A/sum(A AXES)
log(sum(exp(A) AXES)); log(prod(A AXES)); exp(A - max(A AXES)); mean((A - mean(A AXES))**2 AXES); var(A AXES)
exp(A)/sum(exp(A) AXES); sqrt(sum(A*A AXES)); R(ones_like(X)*Y AXES); R(X.T AXES); A @ B; A @ B.T; (K*A) @ B.T
A @ B.T @ C; A @ C.T + B @ C.T; (A @ B.T)*C; (A.T @ B).T; I @ J.T; X.T; X.T.T; (A.T*B.T).T; X[..., ::-1]; X[0]
(A*B)[..., :1]; X[None]; X[..., None]; A[1:] - A[:-1]; reshape(X, -1); reshape(reshape(A, -1)*K, A.shape)
concatenate([X, Y]); concatenate([A*K, B*K], axis=-1); broadcast_to(X, Y.shape); broadcast_to(A, B.shape)*C
vecdot(A, B); diag(A @ B.T); trace(A.T @ B); diag(A) @ B; outer(A, B) @ C; einsum('ij,ij->j', X, Y)
norm(A)**2; inv(A @ A.T + eye(A.shape[0])) @ A; solve(diag(1 + A*A), B); any(P AXES); all(P AXES)
"""


def _listed(text: str) -> list[str]:
    return [idiom.strip() for line in text.strip().splitlines() for idiom in line.split(";")]


def _every_operator() -> list[str]:
    return [
        f"{op.path if op.special else op.name}({', '.join(slots[: op.arity])})"
        for op in ELEMENTWISE
        for slots in ("ABC", "XYX")
        if op.name != "power"
    ] + ["A**B"]


FAMILIES: tuple[list[str], ...] = (
    *map(_listed, (_ARITHMETIC, _ARITHMETIC, _CANCELLING, _CANCELLING, _CANCELLING)),
    *map(_listed, (_EXPONENTIAL, _EXPONENTIAL, _SPECIAL, _STEPS, _INTEGER, _TENSOR)),
    _every_operator(),
)
"""A family that is listed twice is drawn twice as often."""

LITERALS = (
    "2", "1", "0.5", "3", "0", "-1", "2.0", "0.1", "-2", "1.5", "4", "10", "0.25", "-0.5", "49", "0.3", "7.0",
    "1000.0", "0.001", "1e-08", "100000.0", "1.0000001", "-0.0", "pi",
)  # fmt: skip
