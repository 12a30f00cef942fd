import os
import shutil
import subprocess
import sys

import pytest

import tilec

torch = pytest.importorskip("torch")

SOURCE = "@jit\ndef twice(x):\n    return x * 2\n@jit\ndef convert(x, dtype):\n    return cast(x, dtype), sum(x)"
program = tilec.loads(SOURCE)


@pytest.mark.parametrize("interpret", [False, True])
def test_tensors_go_in_and_come_out(interpret):
    table = torch.arange(60.0).reshape(6, 10)
    larger = torch.ones(40, 100), torch.ones(1024, 1025)
    for x in [table, table.T, table[1:, 3:], table[:0], table[0].expand(4, 10), table.bfloat16(), *larger] * 2:
        y = program.twice.options(interpret=interpret)(x)
        assert y.dtype == x.dtype and y.is_contiguous() and torch.equal(y, x * 2)
    for _ in range(2):
        y, total = program.convert.options(interpret=interpret)(table, torch.int16)
        assert y.dtype == torch.int16 and total == 1770
    table.resize_(1000)


def test_a_write_is_seen_by_autograd():
    for _ in range(2):
        weight, saved = torch.ones(4, requires_grad=True), torch.ones(4)
        loss = (weight * saved).sum()
        assert program.twice(saved, out=saved) is saved and saved.tolist() == [2] * 4
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_grad_is_refused_only_while_it_is_recorded():
    weight = torch.nn.Parameter(torch.ones(4))
    for mode in [torch.no_grad, torch.inference_mode] * 2:
        with mode():
            assert program.twice(weight, out=torch.empty(4)).tolist() == [2] * 4
    with pytest.raises(tilec.ArgumentError, match="`x` requires grad"):
        program.twice(weight, out=torch.empty(4))


def without_storage():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(4, device="meta"), "on the device meta"),
        (lambda: torch._neg_view(torch.ones(4)), "resolve_neg"),
        (lambda: torch.ones(4).to_sparse(), "sparse"),
        (lambda: torch.ones(4, dtype=torch.complex64).conj(), "complex64"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(4)), "no storage"),
        (without_storage, "no storage"),
    ],
)
def test_a_tensor_that_only_looks_ordinary_is_refused(make, message):
    program.twice(torch.ones(4))
    with pytest.raises(tilec.ArgumentError, match=message):
        program.twice(make())


@pytest.mark.parametrize(
    ("compiler", "torch_first"), [("cc", False), pytest.param("clang", True, marks=pytest.mark.exhaustive)]
)
def test_torch_keeps_its_threads(compiler, torch_first):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    kernel = "assert twice(np.ones((1024, 1024), np.float32)).min() == 2"
    setup = "import torch; torch.set_num_threads(2)"
    lines = [
        f"import numpy as np, tilec; twice = tilec.loads({SOURCE!r}).twice.options(threads=3)",
        *([setup, kernel] if torch_first else [kernel, setup]),
        "assert torch.ones(1024, 1024).mul(2).min() == 2",
        kernel,
        "assert torch.get_num_threads() == 2",
    ]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], env=os.environ | {"CC": compiler}, check=True, timeout=120)
