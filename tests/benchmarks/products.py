"""Kernels that are bound by arithmetic: matrix products, and attention."""

from functools import partial

import ml_dtypes
import numpy as np
import torch
from harness import Race, Row, aligned, as_torch, check, compiled, normal
from torch.nn import functional

import tilec
from tilec.tools.executor import Executor
from tilec.tools.explain.roofline import multiply_adds

SIZE = 1024

BY_HAND = tilec.loads("""
@jit
def blocked(a: Tensor(["M", "K"]), b: Tensor(["K", "N"])):
    c = tensor([a.shape[0], b.shape[1]], a.dtype)
    for i in loop(0, a.shape[0], 128):
        for j in loop(0, b.shape[1], 128):
            total = zeros([128, 128], a.dtype)
            for k in loop(0, a.shape[1], 128):
                total += view(a, [128, 128], [i, k]) @ view(b, [128, 128], [k, j])
            assemble(total, [i, j], c)
    return c
""")


def peak(flops):
    return {"FMA peak": multiply_adds(flops, Executor())}


def _through_fp32(a, b, c):
    """On a CPU without bf16 instructions, this is far quicker than PyTorch's own bf16 product."""
    narrow = [as_torch(array) for array in (a, b, c)]
    wide = [tensor.float() for tensor in narrow]

    def with_torch():
        wide[0].copy_(narrow[0])
        wide[1].copy_(narrow[1])
        return narrow[2].copy_(torch.mm(wide[0], wide[1], out=wide[2]))

    def with_numpy():
        """Converts by itself too, so that PyTorch's idle threads do not spin beside OpenBLAS's."""
        x, y, z = (tensor.numpy() for tensor in wide)
        x[...], y[...] = a, b
        c[...] = np.matmul(x, y, out=z)
        return c

    return {"torch in fp32": with_torch, "numpy in fp32": with_numpy}


def matmul(size=SIZE, dtype=np.float32, **options):
    a, b, c = (normal(size, size, dtype=dtype, seed=seed) for seed in range(3))
    kernel, flops = tilec.load("matmul").matmul.options(**options), 2 * size**3
    peers = {"torch": partial(torch.mm, as_torch(a), as_torch(b), out=as_torch(c))}
    if dtype is np.float32:
        peers["numpy"] = partial(np.matmul, a, b, out=c)
    else:
        peers |= _through_fp32(a, b, c)
    return Race(partial(kernel, a, b, out=c), peers, peak(flops), flops, 1e-4 if dtype is np.float32 else 1e-2)


def matmul_int8():
    a, b = (aligned(np.random.default_rng(seed).integers(-128, 128, (SIZE, SIZE), np.int8)) for seed in range(2))
    c, flops = aligned(np.empty((SIZE, SIZE), np.int32)), 2 * SIZE**3
    # Without int8 instructions, _int_mm falls back to a slow loop. These sums are small enough to be exact in fp32.
    x, y, z = (aligned(array.astype(np.float32)) for array in (a, b, c))
    peers = {
        "torch": partial(torch._int_mm, as_torch(a), as_torch(b), out=as_torch(c)),
        "torch in fp32": partial(torch.mm, as_torch(x), as_torch(y), out=as_torch(z)),
        "numpy in fp32": partial(np.matmul, x, y, out=z),
    }
    return Race(partial(tilec.load("matmul").matmul, a, b, out=c), peers, peak(flops), flops, 0)


def matmul_one_row():
    a, b = normal(1, 4096), normal(4096, 4096)
    peers = {"torch": partial(functional.linear, as_torch(a), as_torch(b)), "numpy": lambda: a @ b.T}
    return Race(partial(tilec.load("matmul").matmul, a, b, True), peers, {"reading": as_torch(b).sum}, 2 * b.size)


def matmul_few_rows(rows, is_transposed):
    a, b = normal(rows, 4096), normal(4096, 4096)
    right, flops = b.T if is_transposed else b, 2 * rows * b.size
    peers = {"torch": partial(torch.mm, as_torch(a), as_torch(right)), "numpy": lambda: a @ right}
    limits = {"reading": as_torch(b).sum} | peak(flops)
    return Race(partial(tilec.load("matmul").matmul, a, b, is_transposed), peers, limits, flops)


def matmul_by_hand():
    a, b, c = (normal(SIZE, SIZE, seed=seed) for seed in range(3))
    blocked, whole = partial(BY_HAND.blocked, a, b, out=c), partial(tilec.load("matmul").matmul, a, b, out=c)
    check(Race(blocked, {"its whole product": whole}))
    return blocked, whole, 1


def linear_gelu():
    arrays, flops = (normal(SIZE, SIZE), normal(SIZE, SIZE, seed=1), normal(SIZE)), 2 * SIZE**3
    tensors = [as_torch(array) for array in arrays]

    def formula(x, w, bias):
        return functional.gelu(torch.addmm(bias, x, w))

    peers = {"torch": partial(formula, *tensors), "torch.compile": partial(compiled(formula), *tensors)}
    return Race(partial(tilec.load("linear_gelu").linear_gelu, *arrays), peers, peak(flops), flops)


def attention(causal=False, length=1024, **options):
    arrays = [normal(1, 8, length, 64, seed=seed) for seed in range(3)]
    flops = 4 * 8 * length**2 * 64 / (2 if causal else 1)
    peers = {"torch": partial(functional.scaled_dot_product_attention, *map(as_torch, arrays), is_causal=causal)}
    return Race(
        partial(tilec.load("attention").attention.options(**options), *arrays, causal), peers, peak(flops), flops
    )


ROWS = [
    Row("matmul", matmul, 1.0, 1.25),
    Row("matmul bf16", partial(matmul, dtype=ml_dtypes.bfloat16), 1.0, 1.3),
    Row("matmul int8", matmul_int8, 1.0, 1.3),
    Row("matmul one row", matmul_one_row, 1.0),
    Row("linear_gelu", linear_gelu, 1.0),
    Row("attention", attention, 1.1, 1.6),
    Row("attention causal", partial(attention, True), 1.4, 2.5),
]

SIZE_ROWS = [
    *(Row(f"matmul {size}", partial(matmul, size), 1.0, groups=("products",)) for size in (64, 128, 256, 512)),
    *(
        Row(
            f"{rows} rows @ w{'.T' * is_transposed}",
            partial(matmul_few_rows, rows, is_transposed),
            1.0,
            groups=("products",),
        )
        for is_transposed in (False, True)
        for rows in (1, 2, 4, 8, 16, 32)
    ),
]

COSTS = [
    ("matmul blocked by hand / whole", matmul_by_hand, round(1 / 0.75, 2)),
    ("matmul ragged", lambda: (matmul(1021).ours, matmul().ours, (1021 / SIZE) ** 3), 1.15),
    ("attention ragged", lambda: (attention(length=1021).ours, attention().ours, (1021 / 1024) ** 2), 1.15),
    ("matmul two threads / one", lambda: (matmul(threads=2).ours, matmul(threads=1).ours, 1), round(1 / 1.7, 3)),
    (
        "attention two threads / one",
        lambda: (attention(threads=2).ours, attention(threads=1).ours, 1),
        round(1 / 1.7, 3),
    ),
]
