"""A Triton kernel that is slow to compile. Compiling it needs no GPU."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(a, b, c, N: tl.constexpr):
    tile = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    product = tl.dot(tl.load(a + tile), tl.load(b + tile), input_precision="ieee")
    tl.store(c + tile, product)


size, warps = map(int, sys.argv[1:])
signature = {"a": "*fp32", "b": "*fp32", "c": "*fp32", "N": "constexpr"}
aligned = {(index,): [["tt.divisibility", 16]] for index in range(3)}
source = ASTSource(matmul, signature, {"N": size}, aligned)
triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": warps})
