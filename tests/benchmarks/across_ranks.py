"""matmul_reduce_scatter on two ranks of one thread each. Run as a script, this is one of the ranks."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import torch
import torch.distributed as distributed
from harness import Race, as_torch, check, normal

import tilec
from tilec.cli.ranks import local_environment, local_launcher

RANKS, SIZE, ROUNDS = 2, 1024, 60


def times():
    """The median seconds of each contender, and of the limit."""
    environment = local_environment(RANKS) | {"GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        command = [*local_launcher(RANKS), sys.executable, __file__, folder]
        return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def _one_rank(folder, rows=SIZE, depth=SIZE, rounds=ROUNDS):
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=world.rank, world_size=RANKS)
    shapes = (rows, depth), (depth, SIZE), (rows, SIZE)
    a, b, whole = (normal(*shape, seed=seed + 3 * world.rank) for seed, shape in enumerate(shapes))
    share = normal(rows // RANKS, SIZE)

    def with_torch():
        distributed.reduce_scatter_single(as_torch(share), torch.mm(as_torch(a), as_torch(b), out=as_torch(whole)))
        return share

    def with_numpy():
        world.Reduce_scatter_block(np.matmul(a, b, out=whole), share)
        return share

    ours = partial(tilec.load("matmul_reduce_scatter").matmul_reduce_scatter, a, b, out=share)
    peers = {"torch with Gloo": with_torch, "numpy with mpi4py": with_numpy}
    check(Race(ours, peers))
    contenders = {"tilec": ours, **peers, "the local product": partial(tilec.load("matmul").matmul, a, b, out=whole)}
    contenders["the exchange"] = partial(tilec.loads("@jit\ndef k(x): return reduce_scatter(x)").k, whole, out=share)
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            function()
            world.Barrier()
            start = time.perf_counter()
            function()
            samples[name].append(world.allreduce(time.perf_counter() - start, MPI.MAX))
    distributed.destroy_process_group()
    if world.rank == 0:
        print(json.dumps({name: statistics.median(seconds) for name, seconds in samples.items()}))


if __name__ == "__main__":
    _one_rank(sys.argv[1], *map(int, sys.argv[2:]))
