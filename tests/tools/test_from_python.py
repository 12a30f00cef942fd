"""Debugging a kernel on arrays that are at hand."""

import numpy as np
import pytest

import tilec
from snippets import kernel, sample

SOURCE = """
    @jit
    def k(x, w):
        logs = log(x)
        w["out"][:] = logs * w["gain"]
        return x + 1
"""


def arguments():
    return np.arange(1, 41, dtype=np.float32), {"gain": sample(40), "out": np.zeros(40, np.float32)}


def golden(x, w):
    return x + 1, {"w['out']": np.log(x) * w["gain"]}


def test_check_compares_with_a_golden_or_the_interpreter_and_works_on_copies(capsys):
    x, w = arguments()
    tilec.check(kernel(SOURCE, {}), x, w, golden=golden)
    tilec.check(kernel(SOURCE, {}), x, w=w)
    assert "agrees with the golden (80" in (printed := capsys.readouterr().out) and "with the interpreter" in printed
    assert not w["out"].any()
    with pytest.raises(tilec.KernelError, match="40 of 40 elements differ"):
        tilec.check(kernel(SOURCE, {}), x, w, golden=lambda x, w: (x + 1.01, golden(x, w)[1]))
    tilec.check(kernel(SOURCE, {}), x, w, golden=lambda x, w: (x + 1.01, golden(x, w)[1]), atol=0.02)


def test_check_names_the_line_that_made_a_nan():
    x, w = arguments()
    with pytest.raises(tilec.KernelError, match=r"3:12: `logs` makes NaN at \[0\], from -1"):
        tilec.check(kernel(SOURCE, {}), x - 2, w, golden=lambda x, w: (x + 1, golden(abs(x) + 1, w)[1]))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y = softmax(x - where(x > 0, math.inf, 0))", None),
        ("y = x * math.nan + 1", None),
        ("y = exp(x * 1e4)", "makes an infinity"),
        ("y = x / x", r"makes NaN at \[0\], from 0 and 0"),
        ("y = sum(x * 0 + 3e38, 0, keepdim=True)", "makes an infinity"),
        ("y = zeros([3], DT_FP16); y[:] = cast(x, DT_FP16) + 7e4", "the write to `y` makes an infinity"),
    ],
)
def test_stopping_where_one_is_made_and_not_where_one_is_passed_on(line, message):
    k = kernel(f"@jit\ndef k(x):\n    {line}\n    return y", {"stop_at_nan": True})
    if message is None:
        assert k(np.arange(3, dtype=np.float32)).shape == (3,)
    else:
        with pytest.raises(tilec.KernelError, match=message):
            k(np.arange(3, dtype=np.float32))


@pytest.mark.one_target
def test_print_shows_a_tensor(backend, capfd):
    k = kernel('@jit\ndef k(x, n):\n    print("x is", x[:2, :2] / 4)\n    print(n)', backend)
    k(np.arange(9.0).reshape(3, 3), np.arange(2000))
    assert capfd.readouterr().out == (
        "x is tensor([[0, 0.25],\n        [0.75, 1]], fp64 [2, 2])\n"
        "tensor([0, 1, 2, ..., 1997, 1998, 1999], int64 [2000])\n"
    )


def test_bench_explain_tune_and_export(tmp_path, capsys):
    k, given = kernel(SOURCE, {}), arguments()
    assert 0 < tilec.bench(k, *given, golden=golden, seconds=0.01) < 1
    tilec.tune(k, *given, seconds=0)
    tilec.explain(k, *given)
    tilec.export(k, *given, output=tmp_path, name="mine")
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("a dict of 2 tensors", "times as long", "schedule: tuned", "lanes"))
    assert "tilec_mine(" in (tmp_path / "mine.h").read_text()


def test_bad_calls():
    with pytest.raises(tilec.ArgumentError, match="expected a kernel"):
        tilec.check(np.exp, 1)
    with pytest.raises(tilec.ArgumentError, match="rtol must be"):
        tilec.check(kernel(SOURCE), *arguments(), rtol=-1)
    with pytest.raises(tilec.KernelError, match="disagrees with its golden"):
        tilec.bench(kernel(SOURCE, {}), *arguments(), golden=lambda x, w: x)
