"""Runs ranks on two hosts: network namespaces of its own, joined by a slow link. It needs root and iproute2.

For Open MPI, name its launcher, and its library in MPI4PY_LIBMPI.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
HOSTS = ("10.77.0.1", "10.77.0.2")
REMOTE_SHELL = """#!/bin/sh
host=$1; shift
exec ip netns exec "tilec-{owner}-$host" taskset -c {cpu} unshare --uts sh -c "hostname far; $*"
"""
ENDING = """
import os, signal, threading, numpy, tilec
from mpi4py import MPI
kernel = tilec.loads('''
@jit
def k(x, w, failing: Scalar(), by_shards=False):
    y, shards = tensor(x.shape, x.dtype), zeros([2, 256, x.shape[1]], x.dtype)
    for i in loop(0, x.shape[0], 256):
        assert i != failing, "told to fail"
        if by_shards:
            for r in loop(2):
                shards[r] = view(x, [256, x.shape[1]], [i + r, 0]) @ w
            assemble(reduce_scatter(shards)[0], [i, 0], y)
        else:
            assemble(all_reduce(fillpad(view(x, [256, x.shape[1]], [i, 0]) @ w)), [i, 0], y)
    return y
''').k
x, w, trial = numpy.ones((4096, 1024), "f"), numpy.ones((1024, 1024), "f"), int(os.sys.argv[1])
kernel(x, w, -1, by_shards := trial % 8 < 4)
is_victim = MPI.COMM_WORLD.rank == trial // 2 % 2
if is_victim and trial % 2:
    threading.Timer(0.02 + trial / 1000, os.kill, [os.getpid(), signal.SIGKILL]).start()
kernel(x, w, 256 * (1 + trial % 15) if is_victim and not trial % 2 else -1, by_shards)
"""


@contextlib.contextmanager
def launcher(mpiexec, megabits, folder):
    """The start of a command that runs a rank on each host. Each host has a core of its own."""
    names = [f"tilec-{os.getpid()}-{host}" for host in HOSTS]

    cpus = sorted(os.sched_getaffinity(0))

    def run(line):
        subprocess.run(line.split(), check=True)

    with contextlib.ExitStack() as stack:
        for name in names:
            run(f"ip netns add {name}")
            stack.callback(run, f"ip netns delete {name}")
        run(f"ip link add link0 netns {names[0]} type veth peer name link0 netns {names[1]}")
        for name, host in zip(names, HOSTS, strict=True):
            for setting in (f"address add {host}/24 dev link0", "link set link0 up", "link set lo up"):
                run(f"ip -netns {name} {setting}")
            run(f"tc -netns {name} qdisc add dev link0 root tbf rate {megabits}mbit burst 128kb latency 50ms")
        while any(b"state UP" not in subprocess.check_output(["ip", "-netns", name, "link"]) for name in names):
            time.sleep(0.1)
        (shell := folder / "remote").write_text(REMOTE_SHELL.format(owner=os.getpid(), cpu=cpus[-1]))
        shell.chmod(0o755)
        if "HYDRA" in subprocess.check_output([mpiexec, "--version"], text=True):
            options = f"-launcher rsh -launcher-exec {shell} -iface link0 -hosts {','.join(HOSTS)}"
        else:
            options = f"--allow-run-as-root --bind-to none --mca plm_rsh_agent {shell} --host {','.join(HOSTS)}"
        near = ["ip", "netns", "exec", names[0], "taskset", "-c", str(cpus[0])]
        yield [*near, mpiexec, *options.split(), "-n", "2", sys.executable]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tests", "speed", "endings"])
    parser.add_argument("--mpiexec", default=Path(sys.executable).with_name("mpiexec.hydra"))
    parser.add_argument("--megabits", type=int, default=600)
    parser.add_argument("--depth", default="1024", help="of each rank's product")
    parser.add_argument("--trials", type=int, default=50)
    options = parser.parse_args()
    os.environ |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "link0", "UCX_TLS": "self,tcp", "FI_PROVIDER": "tcp"}
    with tempfile.TemporaryDirectory() as folder, launcher(options.mpiexec, options.megabits, Path(folder)) as start:
        if options.what == "tests":
            subprocess.run([*start, HERE / "on_every_rank.py", "--across-hosts"], check=True)
        elif options.what == "speed":
            command = [*start, HERE.parent / "benchmarks/across_ranks.py", folder, "4096", options.depth, "9"]
            for name, seconds in json.loads(subprocess.check_output(command).splitlines()[-1]).items():
                print(f"{name}: {seconds * 1e3:.0f} ms")
        else:
            (script := Path(folder, "ending.py")).write_text(ENDING)
            for trial in range(options.trials):
                ended = subprocess.run([*start, script, str(trial)], capture_output=True, text=True, timeout=60)
                said = (ended.stdout + ended.stderr).lower()
                assert ended.returncode and re.search("killed|exit code: 9" if trial % 2 else "told to fail", said), (
                    said
                )
            print(f"all {options.trials} jobs ended with a message")


if __name__ == "__main__":
    main()
