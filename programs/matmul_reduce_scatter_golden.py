import numpy as np
from ml_dtypes import bfloat16


def _product(x1, x2, bias, is_trans_a, is_trans_b, **_):
    a, b = (
        x.astype(np.float64).T if flip else x.astype(np.float64) for x, flip in ((x1, is_trans_a), (x2, is_trans_b))
    )
    return a @ b + (0 if bias is None else bias.astype(np.float64))


def matmul_reduce_scatter_golden(x1, reduce_op, rank, ranks):
    whole = getattr(np, reduce_op)([_product(**arguments) for arguments in ranks], axis=0)
    return np.split(whole, len(ranks))[rank].astype(x1.dtype)


def matmul_reduce_scatter_tolerance(x1):
    return {"atol": 1e-6 * max(x1.shape)} if x1.dtype == np.float32 else None


def matmul_reduce_scatter_flops(x1, x2, is_trans_b):
    return 2 * x1.size * x2.shape[0 if is_trans_b else 1]


def _case(share, k, n, dtype=np.float32, bias=True, **options):
    def arguments(rank, world_size):
        rng = np.random.default_rng(rank)
        a, b, row = (rng.standard_normal(shape).astype(dtype) for shape in ((share * world_size, k), (k, n), n))
        a, b = (x.T.copy() if options.get(flag) else x for x, flag in ((a, "is_trans_a"), (b, "is_trans_b")))
        return {"x1": a, "x2": b, "bias": row if bias else None, **options}

    return arguments


def _counting(rank, world_size):
    a = np.repeat((rank + 1) * np.arange(1, 2 * world_size + 1, dtype=np.float32)[:, None], 3, axis=1)
    return {"x1": a, "x2": np.ones((3, 5), np.float32), "bias": np.arange(5, dtype=np.float32)}


matmul_reduce_scatter_cases = {
    "256x256x256": _case(256, 256, 256),
    "counting": _counting,
    "no rows": _case(0, 5, 3),
    "both transposed, in fp16": _case(19, 37, 71, np.float16, is_trans_a=True, is_trans_b=True, comm_turn=3),
    "largest, in bf16": _case(5, 37, 19, bfloat16, bias=False, reduce_op="max", comm_turn=1),
}
