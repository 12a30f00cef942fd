"""What a call accepts, and what it refuses. A second call takes the fast path, so most are made twice."""

import array
import dataclasses
import warnings

import numpy as np
import pytest

import tilec
from tilec import limits

SOURCE = """
@jit
def twice(x: Tensor()):
    return x * 2

@jit
def minus(a, b):
    return a - b

@jit
def store(x, y):
    y[:] = x * 2

@jit
def swap(a, b):
    old = a + 0
    a[:] = b
    b[:] = old

@jit
def declared(x: Tensor(["N", 3], DT_FP32), y: Tensor(["N"])):
    return x * y[:, None]

@jit
def head(x, n: Scalar(), valid: Scalar(DT_INT8) = 100):
    return view(x, [n], [0], [valid]), sum(x), x + 1

@jit
def echo(value: Scalar()):
    return value

@jit
def constant(c, *, pick=None):
    return c if pick is None else pick(c)

@jit
def named_like_ours(out, type, _key=1):
    out[:] = type + _key

def helper(x):
    return x
"""
program = tilec.loads(SOURCE)


@pytest.fixture(params=[False, True], ids=["compiled", "interpreted"])
def kernels(request):
    return type("Kernels", (), {name: k.options(interpret=request.param) for name, k in vars(program).items()})


def numbers(*shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


def at_odd_address(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    moved[...] = x
    return moved


LAYOUTS = {
    "transposed": lambda: numbers(37, 5).T,
    "every second column": lambda: numbers(5, 74)[:, ::2],
    "reversed": lambda: numbers(5, 37)[::-1, ::-1],
    "rows apart": lambda: numbers(5, 50)[:, 1:38],
    "at an odd address": lambda: at_odd_address(numbers(5, 37)),
    "big-endian": lambda: numbers(5, 37).astype(">f4"),
    "a field of records": lambda: np.rec.fromarrays([numbers(5, 37), np.zeros((5, 37), np.uint8)]).f0,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_read_and_written(kernels, layout):
    plain = numbers(5, 37)
    kernels.store(plain, kernels.twice(plain, out=plain * 0))  # leaves fast paths for these shapes
    for _ in range(2):
        x, out, written = layout(), layout(), layout()
        assert np.array_equal(kernels.twice(x), x * 2)
        assert kernels.twice(plain + 3, out=out) is out
        kernels.store(plain + 3, written)
        assert np.array_equal(out, plain * 2 + 6) and np.array_equal(written, out)


def test_broadcast_views_and_odd_strides_of_unit_axes(kernels):
    odd = np.lib.stride_tricks.as_strided(numbers(37), (1, 37), (13, 4))
    for x in [np.broadcast_to(numbers(37), (5, 37)), np.broadcast_to(numbers(5, 1), (5, 37)), odd] * 2:
        assert np.array_equal(kernels.twice(x), x * 2)


def test_only_the_given_column_changes(kernels):
    table = np.zeros((5, 3), np.float32)
    kernels.twice(numbers(5), out=table[:, 1])
    assert table.tolist() == [[0, 2 * k, 0] for k in range(1, 6)]


def test_what_is_read_behaves_as_if_copied_first(kernels):
    kernels.store(numbers(4), numbers(4))
    kernels.minus(numbers(4), numbers(1), out=numbers(4))
    a, b, c, d = numbers(5), numbers(4), numbers(4), numbers(4)
    kernels.store(a[:-1], a[1:])
    kernels.minus(b, b[:1], out=b)
    kernels.twice(kernels.twice(c, out=c), out=c)
    kernels.twice(d[::-1], out=d)
    assert [x.tolist() for x in (a, b, c, d)] == [[1, 2, 4, 6, 8], [0, 1, 2, 3], [4, 8, 12, 16], [8, 6, 4, 2]]


def test_written_tensors_may_interleave_but_not_overlap(kernels):
    table = numbers(2, 4)
    for _ in range(3):
        kernels.swap(table[:, :2], table[:, 2:])
    with pytest.raises(tilec.ArgumentError, match="`a` and `b` are both written"):
        kernels.swap(table[:, :2], table[:, 1:3])
    assert table.tolist() == [[3, 4, 1, 2], [7, 8, 5, 6]]


def test_a_read_only_output_is_refused_after_a_writable_one(kernels):
    y = kernels.twice(numbers(4), out=numbers(4))
    y.flags.writeable = False
    with pytest.raises(tilec.ArgumentError, match=r"`out` is written, but .* read-only"):
        kernels.twice(numbers(4) + 1, out=y)
    assert kernels.twice(y).tolist() == [4, 8, 12, 16]


class ByArray:
    def __init__(self, elements):
        self.elements = elements

    def __array__(self):
        return self.elements


@dataclasses.dataclass
class ByDLPack:
    elements: np.ndarray
    device: int = 1

    def __dlpack__(self, **keywords):
        return self.elements.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return self.device, 0


class ByCopy(ByArray):
    def __array__(self):
        return self.elements.copy()


@pytest.mark.parametrize("wrap", [ByArray, ByDLPack, memoryview])
def test_other_libraries_arrays_go_in_without_a_copy(kernels, wrap):
    for x in (numbers(6), numbers(6), numbers(12)[::2]):
        assert np.array_equal(kernels.minus(wrap(x), 1), x - 1)
    if wrap is ByDLPack and not np.from_dlpack(x).flags.writeable:
        pytest.skip("this NumPy makes all DLPack views read-only")
    for _ in range(2):
        y, out = numbers(6), wrap(z := numbers(6))
        kernels.store(wrap(x), wrap(y))
        assert kernels.twice(x, out=out) is out
        assert np.array_equal(y, x * 2) and np.array_equal(z, y)
    assert kernels.head(x, 6, 2, out=(out, y))[0].tolist() == [1, 3]
    z.flags.writeable = False
    with pytest.raises(tilec.ArgumentError, match="read-only"):
        kernels.twice(x, out=wrap(z))


def test_buffers_keep_their_dtype_and_copies_may_be_read(kernels):
    assert repr(kernels.twice(array.array("h", [1, 2]))) == repr(np.int16([2, 4]))
    assert kernels.twice(ByCopy(numbers(2))).tolist() == [2, 4]
    assert kernels.echo(ByArray(np.array(3))) == 3


def test_a_kernel_takes_by_name_even_what_stands_before_a_slash():
    source = "def f(a, /, b=1):\n    return a - b\n"
    source += "@jit\ndef k(x, /, y, named=False):\n    return f(a=x) if named else f(x, y)"
    for kernel in (tilec.loads(source).k, tilec.jit(lambda x, /, y: x - y)):
        assert kernel(5, 2) == kernel(5, y=2) == kernel(x=5, y=2) == 3
        assert kernel.emit(x=5, y=2) == kernel.emit(5, 2)
    with pytest.raises(tilec.CompileError, match=r"positional.only"):
        tilec.loads(source).k(5, 2, True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: program.declared(numbers(5, 3), numbers(6)), 'axis 0 of `y` has size 6, but "N" is 5 in `x`'),
        (lambda: program.declared(numbers(5, 4), numbers(5)), "axis 1 of `x` must have size 3"),
        (lambda: program.declared(numbers(5), numbers(5)), "`x` must have rank 2"),
        (lambda: program.declared(np.ones((5, 3)), numbers(5)), "`x` must have the dtype fp32, not fp64"),
        (lambda: program.minus(numbers(5), numbers(6)), r"`a` has the shape \[5\] and `b` has the shape \[6\]"),
        (lambda: program.twice([1.0]), "`x` must be a NumPy array or a torch tensor, not list"),
        (lambda: program.twice(np.ones(3, "m8[s]")), "`x` has the dtype timedelta64"),
        (lambda: program.twice(np.array(["a"], "T")), "`x` has the dtype StringDType"),
        (lambda: program.twice(np.ma.ones(3)), "`x` is a masked array"),
        (lambda: program.twice(ByArray(np.ma.ones(3))), "`x` is a masked array"),
        (lambda: program.echo(np.ma.masked), "`value` is a masked array"),
        (lambda: program.echo(np.ma.array(1.0, mask=True)), "`value` is a masked array"),
        (lambda: program.constant(np.ma.masked), "`c` is a masked array"),
        (lambda: program.constant([np.ma.masked]), "is a masked array"),
        (lambda: program.constant(b"text"), "cannot be a value of type bytes"),
        (lambda: program.twice(ByDLPack(numbers(3), device=2)), "`x` is on another device"),
        (lambda: program.twice(ByArray(None)), "`x`, of type ByArray, cannot be read"),
        (lambda: program.twice(numbers(3), out=ByCopy(numbers(3))), "hands out a copy"),
        (lambda: program.twice(numbers(3), x=numbers(3)), "got two values for `x`"),
        (lambda: program.head(numbers(3), 2, 1, valid=1), "got two values for `valid`"),
        (lambda: program.twice(), "needs a value for `x`"),
        (lambda: program.twice(numbers(3), 1), "1 positional argument too many"),
        (lambda: program.twice(numbers(3), y=1), "has no parameter `y`"),
        (lambda: program.twice(numbers(3), out=numbers(4)), r"`out` must be a tensor of fp32 \[3\]"),
        (lambda: program.twice(numbers(3), out=np.ones(3)), "not of fp64"),
        (lambda: program.twice(numbers(3), out=np.ndarray(3, "f", numbers(3), 0, [0])), "elements share memory"),
        (lambda: program.head(numbers(3), 2, out=numbers(2)), "returns 2 tensors, but `out` holds 1"),
        (lambda: program.head(numbers(3), -1), "`n` is -1"),
        (lambda: program.head(numbers(3), 2, 300), "`valid` is 300, which does not fit in int8"),
        (lambda: program.echo("1"), "`value` must be a number, not str"),
        (lambda: program.constant({1}), "`c` cannot be a value of type set"),
        (lambda: program.twice.options(threads=0), "threads must be"),
        (lambda: program.twice.options(tiles=[0]), "tiles must be"),
        (lambda: program.twice.options(target="sse"), "unknown target"),
        (lambda: program.twice.emit(numbers(3), stage="link"), "unknown stage"),
        (lambda: program.helper, "mark it with @jit"),
        (lambda: tilec.load("absent"), "the bundled programs are .*softmax"),
    ],
)
def test_a_bad_call_names_its_cause_cold_and_warm(call, message, monkeypatch):
    monkeypatch.setitem(globals(), "program", tilec.loads(SOURCE))
    with pytest.raises(tilec.ArgumentError, match=message):
        call()
    program.declared(numbers(5, 3), numbers(5))
    program.minus(numbers(5), numbers(5))
    program.twice(numbers(3), out=program.twice(numbers(3)))
    program.head(numbers(3), 2)
    program.head(numbers(3), 2, 100)
    program.echo(1.0)
    with pytest.raises(tilec.ArgumentError, match=message):
        call()


def test_a_missing_kernel_is_a_missing_attribute():
    assert not hasattr(program, "absent")


def test_results_are_cut_and_scalars_may_size_them(kernels):
    x = numbers(6)
    for n, valid in [(2, 9), (4, 9), (2, 9), (4, 3), (9, 9)] * 2:
        first, total, _ = kernels.head(x, n, valid)
        assert first.tolist() == x[: min(n, valid)].tolist() and total == 21 and type(total) is float
        out = numbers(n), numbers(6)
        first, _, second = kernels.head(x, n, valid, out=out)
        assert np.shares_memory(first, out[0]) and len(first) == min(n, valid, 6) and second is out[1]


def test_a_scalar_keeps_its_kind(kernels):
    for value in [3, 2.5, True, -(2**63), np.float32(0.5), np.int8(7), np.bool_(False), np.array(4), np.array(0.5)] * 2:
        assert repr(kernels.echo(value)) == repr(np.asarray(value).item())
    with pytest.raises(tilec.ArgumentError, match="does not fit in int64"):
        kernels.echo(2**63)


def test_equal_constants_of_other_types_are_other_builds():
    assert [repr(program.constant(c)) for c in [1, 1.0, True, 0.0, -0.0] * 2] == ["1", "1.0", "True", "0.0", "-0.0"] * 2


def test_a_constant_that_changes_is_another_build():
    @dataclasses.dataclass
    class Settings:
        sizes: dict

    def pick(settings):
        return settings.sizes["rows"][0]

    settings = Settings({"rows": [1]})
    for value in [1, 1, 1.0]:
        settings.sizes["rows"][0] = value
        assert repr(program.constant(settings, pick=pick)) == repr(value)


def test_parameters_may_have_any_names(kernels):
    y = numbers(3)
    for _ in range(2):
        assert kernels.named_like_ours(type=numbers(3), out=y) is None
    assert y.tolist() == [2, 3, 4]


def test_many_builds_for_one_parameter_warn_once_at_the_call():
    kernel = tilec.loads(SOURCE).constant.options(interpret=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for c in range(limits.BUILDS_BEFORE_WARNING + 5):
            kernel(c)
    assert [("`c`" in str(warning.message), warning.filename) for warning in caught] == [(True, __file__)]


def test_one_build_serves_all_lengths(monkeypatch):
    program.twice(numbers(2))
    monkeypatch.setenv("CC", "no-such-compiler")
    for length in range(2, 2500):
        assert program.twice(numbers(length))[-1] == 2 * length


def test_large_results_start_on_a_cache_line():
    assert {program.twice(numbers(length)).ctypes.data % 64 for length in range(100_000, 100_008)} == {0}


def test_the_environment_chooses_the_interpreter(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("TILEC_INTERPRET", "1")
    kernel = tilec.loads(SOURCE).twice
    assert kernel(numbers(2)).tolist() == [2, 4]
    with pytest.raises(tilec.ToolchainError):
        kernel.options(interpret=False)(numbers(2))
