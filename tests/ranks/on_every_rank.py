"""Run by each rank of a job. The jobs are slow to start, so each checks a lot."""

import contextlib
import io
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16
from mpi4py import MPI

import tilec
from tilec_runtime import collectives, ranks

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LAYER = tilec.load("matmul_reduce_scatter").matmul_reduce_scatter
PROGRAM = tilec.loads("""
@jit
def every(x):
    return all_reduce(x), all_reduce(x, "max"), reduce_scatter(x, "min"), all_gather(x), rank()

@jit
def numbers(x, point):
    return all_reduce(sum(x * x)), all_reduce(rank(), "max"), all_reduce(point)

@jit
def repeated(x, turns: Scalar(), failing: Scalar()):
    assert rank() != failing, "told to fail"
    total = zeros(x.shape, x.dtype)
    for i in loop(turns):
        total += all_reduce(x * i)
    return total

@jit
def pieces(x, w, failing: Scalar()):
    # One exchange overlaps the next iteration, and the other a product.
    y, sums = tensor(x.shape, x.dtype), zeros([x.shape[1]], x.dtype)
    for i in loop(0, x.shape[0], 3):
        assert rank() * 100 + i != failing, "told to fail"
        piece = all_reduce(fillpad(view(x, [3, x.shape[1]], [i, 0]) @ w))
        assemble(piece + i, [i, 0], y)
        sums += sum(piece, 0)
    return y, all_reduce(sums, "max") + x @ w
""")


def data(rank, shape, dtype=np.float32):
    return (np.random.default_rng(rank).integers(-8, 9, shape) / 2).astype(dtype)


def check_layer(comm, dtype, interpret, **options):
    m, k, n = 7 * comm.size, 5, 19
    parts = [(data(r, (m, k), dtype), data(r + 9, (k, n), dtype), data(r, n, dtype)) for r in range(comm.size)]
    whole = sum(a.astype(float) @ b.astype(float) + bias.astype(float) for a, b, bias in parts)
    a, b, bias = parts[comm.rank]
    a, b = (x.T.copy() if options.get(flag) else x for x, flag in ((a, "is_trans_a"), (b, "is_trans_b")))
    result = LAYER.options(comm=comm, interpret=interpret)(a, b, bias, **options)
    np.testing.assert_array_equal(result, np.split(whole, comm.size)[comm.rank].astype(dtype), strict=True)


def check_layers():
    for dtype in (np.float32, np.float16, bfloat16):
        for turns in (0, 1, 3, 50):
            check_layer(WORLD, dtype, True, comm_turn=turns, is_trans_a=turns == 1, is_trans_b=turns == 3)
    if SIZE > 2:
        check_layer(WORLD, (np.float16, bfloat16)[SIZE % 2], False, comm_turn=3, is_trans_a=SIZE > 3, is_trans_b=True)
    half = WORLD.Split(RANK % 2)
    check_layer(half, np.float32, True)
    half.Free()
    if SIZE == 2:
        a = np.repeat((RANK + 1) * np.arange(1, 5, dtype=np.float32)[:, None], 3, axis=1)
        result = LAYER(a, np.ones((3, 5), np.float32), np.arange(5, dtype=np.float32))
        expected = [[9, 11, 13, 15, 17], [18, 20, 22, 24, 26], [27, 29, 31, 33, 35], [36, 38, 40, 42, 44]]
        assert result.tolist() == expected[2 * RANK : 2 * RANK + 2]


def check_collectives(interpret):
    """Ranks 0, 1, 2 hold 256, 1, 1 in the first place, which a sum that rounds at each step would make 256."""
    every = np.stack([data(rank, (2 * SIZE, 37)) for rank in range(SIZE)])
    every[:, 0, 0], every[-1, 1, 1] = [256, 1, 1, 0][:SIZE], np.nan
    *results, rank = PROGRAM.every.options(interpret=interpret)(every[RANK].astype(bfloat16))
    expected = every.sum(0), every.max(0), np.split(every.min(0), SIZE)[RANK], np.concatenate(every)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.astype(np.float32), wanted.astype(bfloat16).astype(np.float32))
    assert rank == RANK
    total, last, point = PROGRAM.numbers.options(interpret=interpret)(np.ones(3), np.array(2, np.float32))
    assert (total, last, point, point.shape) == (3 * SIZE, SIZE - 1, 2 * SIZE, ())


def check_gradients(interpret):
    x = np.random.default_rng(RANK).standard_normal((2 * SIZE, 5))
    tilec.check_grad(PROGRAM.every.options(interpret=interpret), x)
    tilec.check_grad(PROGRAM.numbers.options(interpret=True), x, np.array(2.0))
    a, b = x.astype(np.float32), data(RANK, (5, 3))
    tilec.check_grad(LAYER.options(interpret=True), a, b, comm_turn=2)


def check_failures(interpret):
    """Each is an error on every rank, after which the next call works."""
    repeated, x, last = PROGRAM.repeated.options(interpret=interpret), np.ones(4, np.float32), SIZE - 1
    odd = last == RANK
    with pytest.raises(tilec.KernelError, match="told to fail" if odd else f"rank {last} failed: .*told to fail"):
        repeated(x, 3, last)
    with pytest.raises(tilec.KernelError, match=rf"fp32 \[4\], but rank {last} .* fp32 \[3\]"):
        repeated(x[: 4 - odd], 3, -1)
    with pytest.raises(tilec.KernelError, match=f"but rank {last} has finished"):
        repeated(x, 3 - odd, -1)
    with pytest.raises(tilec.KernelError, match=f"but rank {last} .* fp16"):
        repeated.options(interpret=True)(x.astype(np.float16) if odd else x, 3, -1)
    with pytest.raises(tilec.ArgumentError, match="cannot split"):
        PROGRAM.every.options(interpret=True)(np.ones((SIZE + odd, 2), np.float32))
    layer = LAYER.options(interpret=True)
    with pytest.raises(tilec.KernelError, match="cannot be split evenly"):
        layer(np.ones((SIZE + 1, 2), np.float32), np.ones((2, 2), np.float32))
    with pytest.raises(tilec.KernelError, match="but another has"):
        layer(np.ones((SIZE * (5 + odd), 2), np.float32), np.ones((2, 2), np.float32))
    assert repeated(x, 3, -1).tolist() == [3 * SIZE] * 4


def check_overlap():
    """As if the ranks were on different hosts."""
    every, w, last = np.stack([data(rank, (11, 6)) for rank in range(SIZE)]), data(0, (6, 6)), SIZE - 1
    for overlaps in (False, True):
        ranks.group_of().overlaps = overlaps
        for failing in (0, 3, 9):
            with pytest.raises(tilec.KernelError, match="told to fail" if last == RANK else f"rank {last} failed"):
                PROGRAM.pieces(every[RANK], w, last * 100 + failing)
        with pytest.raises(tilec.KernelError, match="the ranks disagree"):
            PROGRAM.pieces(every[RANK, : 11 - 6 * (last == RANK)], w, -1)
        for rows in (11, 3, 0):
            x = every[:, :rows]
            y, z = PROGRAM.pieces(x[RANK], w, -1)
            np.testing.assert_array_equal(y, x.sum(0) @ w + (np.arange(rows) // 3 * 3)[:, None])
            np.testing.assert_array_equal(z, (x @ w).sum((0, 1)) + x[RANK] @ w)
    check_layer(WORLD, np.float32, False, comm_turn=3)
    assert any(thread.name.startswith("tilec-exchange") for thread in threading.enumerate())
    with contextlib.redirect_stdout(notes := io.StringIO()):
        tilec.explain(PROGRAM.pieces, every[RANK], w, -1)
    assert RANK or all(f"{what} runs while" in notes.getvalue() for what in ("the next iteration", "other work"))


def check_nothing_listens():
    sockets = {link.resolve().name for pid in (os.getpid(), os.getppid()) for link in Path(f"/proc/{pid}/fd").iterdir()}
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            assert not (row[3] == "0A" and f"socket:[{row[9]}]" in sockets), f"listening on {row[1]}"


check_layers()
assert ranks.group_of().overlaps == ("--across-hosts" in sys.argv)
collectives.LARGEST_MESSAGE = 100  # as counts past 2^31 are, these are cut into several messages
for interpreted in (True, False) if SIZE == 3 else (True,):
    check_collectives(interpreted)
    check_gradients(interpreted)
    if SIZE > 1:
        check_failures(interpreted)
if SIZE in (2, 3):
    check_overlap()
if "--across-hosts" not in sys.argv and "OMPI_COMM_WORLD_SIZE" not in os.environ:
    check_nothing_listens()
print("passed")
