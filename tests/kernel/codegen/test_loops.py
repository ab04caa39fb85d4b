"""How much of a loop's work is shared and interleaved, read from its LLVM text."""

import numpy as np

from algsimp import Spec
from algsimp.kernel.call.plan import Plan
from algsimp.kernel.call.prepare import prepare
from algsimp.kernel.runtime.target import Target
from algsimp.read.text.reader import read_text

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma,+f16c")


def code(text, **arrays):
    specs = {name: Spec([f"n{n}" if n > 1 else 1 for n in x.shape]) for name, x in arrays.items()}
    kernel = prepare(read_text(text, specs), None, AVX2, exact=False, fma=False).kernel
    return Plan(kernel, [arrays[node.name] for node in kernel.inputs], AVX2).text


def test_exp_and_expm1_of_one_value_share_their_series():
    both, apart, one = (
        code(text, x=np.ones(99)).count("@llvm.fma")
        for text in ("exp(x), expm1(x)", "exp(x), expm1(-x)", "exp(x)")
    )
    assert both < 1.3 * one < apart


def test_a_long_chain_is_interleaved_and_a_wide_sum_is_not():
    chain = "\n".join(["v0 = x", *[f"v{k + 1} = sqrt(v{k})" for k in range(200)], "v200"])
    wide = " + ".join(f"sqrt(x + {k})" for k in range(1, 201))
    chained, summed = (
        code(text, x=np.ones(99)).count("call <4 x double> @llvm.sqrt") for text in (chain, wide)
    )
    assert (chained, summed) == (3 * 200, 200)


def test_a_sum_over_merged_loops_is_interleaved_like_the_pass_that_reads_it():
    text = code("sum(sqrt(x), axis=(1, 2), keepdims=True)*x*g", x=np.ones((9, 70, 80)), g=np.ones((70, 1)))
    assert text.count("call <4 x double> @llvm.sqrt") > 1
