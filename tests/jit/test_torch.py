import os
import shutil
import subprocess
import sys

import pytest

import tilec
from tilec.interop.torch import tensors as torch_tensors
from tilec.jit import dispatch
from tilec.jit.binding.arguments import Operand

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


def test_a_call_is_recorded_only_in_grad_mode():
    weight = torch.nn.Parameter(torch.ones(4))
    for mode in [torch.no_grad, torch.inference_mode] * 2:
        with mode():
            assert not program.twice(weight, out=torch.empty(4)).requires_grad
        out = torch.empty(4)
        assert program.twice(weight, out=out) is out and out.tolist() == [2] * 4
        assert torch.autograd.grad(out.sum(), weight)[0].tolist() == [2] * 4


def shrunk(tensor, size):
    tensor.untyped_storage().resize_(size)
    return tensor


LOOK_ALIKES = {
    "meta": (lambda: torch.ones(4, device="meta"), "on the device meta"),
    "negated": (lambda: torch._neg_view(torch.ones(4)), "resolve_neg"),
    "sparse": (lambda: torch.ones(4).to_sparse(), "sparse"),
    "mkldnn": (lambda: torch.ones(4).to_mkldnn(), "mkldnn"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(4)]), "nested"),
    "conjugated": (lambda: torch.ones(4, dtype=torch.complex64).conj(), "lazily conjugated"),
    "masked": (lambda: torch.masked.masked_tensor(torch.ones(4), torch.ones(4) > 0), "no storage"),
    "functional": (lambda: torch._to_functional_tensor(torch.ones(8)[4:]), "no storage|torch.func"),
    "lazy zeros": (lambda: torch._efficientzerotensor(8)[4:], "no storage"),
    "freed": (lambda: shrunk(torch.ones(4), 0), "no storage"),
    "freed, at an offset": (lambda: shrunk(torch.ones(8)[4:], 0), "no storage"),
    "a byte short": (lambda: shrunk(torch.ones(4), 15), "no storage"),
    "a byte short, at an offset": (lambda: shrunk(torch.ones(8)[4:], 31), "no storage"),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("make", "message"), LOOK_ALIKES.values(), ids=LOOK_ALIKES)
def test_a_repeat_call_refuses_what_the_first_does(make, message):
    kernel = tilec.loads("@jit\ndef k(x, y, by: Scalar()):\n    y[:] = x * by\n    return x + 1").k
    for name in ("x", "y", "out"):
        good = {"x": torch.ones(4), "y": torch.ones(4), "by": 2.0, "out": torch.ones(4)}
        for _ in range(2):
            with pytest.raises(tilec.ArgumentError, match=f"`{name}`.*({message})"):
                kernel(**good | {name: make()})
            assert kernel(**good)[0] == kernel(**good)[0] == 2


def test_a_scalar_is_checked_like_a_tensor():
    echo = tilec.loads("@jit\ndef k(value: Scalar()):\n    return value").k
    assert echo(torch.tensor(3.0)) == echo(torch.tensor(3.0)) == 3
    with pytest.raises(tilec.ArgumentError, match="no storage"):
        echo(shrunk(torch.tensor(3.0), 1))


def test_slices_at_any_offset_share_a_fast_path(monkeypatch):
    table = torch.arange(40.0).reshape(10, 4)
    program.twice(table[0], out=torch.empty(4))
    monkeypatch.delattr(dispatch, "classify")
    out = torch.empty(10, 4)
    for row in range(10):
        program.twice(table[row], out=out[row])
    assert torch.equal(out, table * 2)


def test_a_torch_without_uint16(monkeypatch, request):
    monkeypatch.delattr(torch, "uint16", raising=False)
    torch_tensors._dtypes.cache_clear()
    request.addfinalizer(torch_tensors._dtypes.cache_clear)
    convert = tilec.loads(SOURCE).convert.options(interpret=True)
    assert convert(torch.ones(2), torch.int16)[1] == 2
    with pytest.raises(tilec.ArgumentError, match=r"uint16, which torch .* lacks"):
        convert(torch.ones(2), tilec.DT_UINT16)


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


def test_floats_that_are_not_aligned_are_read_where_they_lie(monkeypatch):
    product = tilec.loads("@jit\ndef k(x, w):\n    return x @ w.T + w[:, 0]\n").k
    w, x = torch.frombuffer(bytearray(4 * 70 * 50 + 1), dtype=torch.float32, offset=1).view(70, 50), torch.randn(9, 50)
    for _ in range(2):
        assert torch.equal(program.twice(x[0].expand(70, 50), out=w), x[0].expand(70, 50) * 2)
    monkeypatch.setattr(Operand, "use_copy", None)
    for _ in range(2):
        w.normal_()
        torch.testing.assert_close(product(x, w), x @ w.T + w[:, 0])
