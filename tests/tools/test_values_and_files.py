import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from ml_dtypes import bfloat16

from tilec.cli.values import parse_assignments, parse_value
from tilec.formats import data_files
from tilec.ir.dtypes import DTYPES
from tilec_runtime.errors import ArgumentError

MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)
SELECTORS = {".npy": "", ".npz": ":x", ".safetensors": ":x", ".bin": ":3x4:fp32"}


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("2", 2),
        ("2.0", 2.0),
        ("-0.0", -0.0),
        ("1e-6", 1e-6),
        ("-inf", -math.inf),
        ("[20,24]", [20, 24]),
        ("(1, nan)", (1, math.nan)),
        ("None", None),
        ("false", False),
        ("max", "max"),
        ("'x.npy'", "x.npy"),
        ("bf16", np.dtype(bfloat16)),
        ("DT_INT8", np.dtype(np.int8)),
    ],
)
def test_literals(text, value):
    assert repr(parse_value(text)) == repr(value)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["x"], "expected name=VALUE"),
        (["x=1", "x=2"], "x is given twice"),
        (["x="], "x: cannot understand"),
        (["x=[1,"], "cannot understand"),
        (["x=print(1)"], "cannot understand"),
        (["x=data.bin"], "x.bin:32x32:fp32"),
        (["x=random:4x4"], "lacks a shape or a dtype"),
        (["x=random:4x-4:fp32"], "not a shape"),
        (["x=zeros:4:float"], "unknown dtype 'float'"),
        (["x=zeros:9999999999x9999999999:fp32"], "too large"),
        (["x=absent.npy"], "x: cannot read absent.npy: No such file"),
        (["x=absent.safetensors:w"], "cannot read absent.safetensors"),
    ],
)
def test_bad_values(assignments, message):
    with pytest.raises(ArgumentError, match=message):
        parse_assignments(assignments)


def test_random_data_is_repeatable_and_differs_between_parameters():
    first, second = (parse_assignments(["a=random:9:fp32", "b=random:9:fp32"]) for _ in range(2))
    assert np.array_equal(first["a"], second["a"])
    assert not np.array_equal(first["a"], first["b"])


@pytest.mark.parametrize("suffix", SELECTORS)
def test_every_dtype_round_trips_on_an_awkward_path(suffix):
    path = Path(f"run 1:2:3 [a]{suffix}")
    for name, dtype in DTYPES.items():
        array = parse_value(f"random:4x3:{name}").T
        if (suffix, name) == (".safetensors", "complex128"):
            with pytest.raises(ArgumentError, match="cannot hold complex128"):
                data_files.write(path, {"x": array})
            continue
        data_files.write(path, {"x": array})
        read = parse_value(f"{path}{SELECTORS[suffix].replace('fp32', name)}")
        assert (read.dtype, read.shape, read.tobytes()) == (dtype.numpy, (3, 4), array.tobytes())
        assert read.flags.writeable


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
def test_archives_hold_scalars_empty_arrays_and_any_name(suffix):
    data_files.write(Path(f"a{suffix}"), {"file": 3, "h.0:w": np.zeros((0, 2), np.int8)})
    assert repr(parse_value(f"a{suffix}:file")) == "3"
    assert parse_value(f"a{suffix}:h.0:w").shape == (0, 2)
    with pytest.raises(ArgumentError, match=r"no array 'h\.0'; its keys are h\.0:w, file"):
        parse_value(f"a{suffix}:h.0")
    with pytest.raises(ArgumentError, match="name an array"):
        parse_value(f"a{suffix}")


@pytest.mark.parametrize("stored", [np.asfortranarray(MATRIX), MATRIX.astype(">f4"), MATRIX.astype(bfloat16)])
def test_what_numpy_saves_is_read_in_native_order(stored):
    np.save("x.npy", stored)
    np.savez_compressed("x.npz", stored)
    for read in map(parse_value, ["x.npy", "x.npz"]):
        assert read.dtype.isnative and read.flags.c_contiguous
        assert np.array_equal(read, MATRIX)


@pytest.mark.parametrize("suffix", SELECTORS)
def test_a_file_cut_anywhere_is_called_truncated(suffix):
    data_files.write(path := Path(f"x{suffix}"), {"x": MATRIX})
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ArgumentError, match=f"{path} is truncated"):
            parse_value(f"{path}{SELECTORS[suffix]}")


@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(10, 9, "compression that Python cannot read"), (8, 1, "is encrypted"), (10, 14, "damaged"), (6, 99, "damaged")],
    ids=["deflate64", "encrypted", "not lzma", "a later zip version"],
)
def test_an_archive_that_cannot_be_unpacked_says_why(offset, value, message):
    np.savez("x.npz", np.zeros(10_000))
    data = bytearray(Path("x.npz").read_bytes())
    data[data.rindex(b"PK\1\2") + offset] = value  # in the member's entry of the central directory
    Path("x.npz").write_bytes(data)
    with pytest.raises(ArgumentError, match=f"x.npz .*{message}"):
        parse_value("x.npz")


def test_a_raw_file_must_not_be_longer_than_its_shape():
    MATRIX.tofile("x.bin")
    with pytest.raises(ArgumentError, match="too long: it holds 48 bytes, and 3x4 fp16 takes 24"):
        parse_value("x.bin:3x4:fp16")


def test_pickles_are_never_loaded():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    np.save("objects.npy", np.array([Trap()]))
    np.savez("objects.npz", np.array([Trap()]))
    Path("pickle.npy").write_bytes(pickle.dumps(Trap()))
    for name in ["objects.npy", "objects.npz", "pickle.npy"]:
        with pytest.raises(ArgumentError, match=name):
            parse_value(name)
    assert not Path("sprung").exists()


def test_a_dtype_outside_the_language_is_named():
    header = b'{"x": {"dtype": "F8_E5M2", "shape": [2], "data_offsets": [0, 2]}}'
    Path("x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + bytes(2))
    with pytest.raises(ArgumentError, match="holds F8_E5M2 data"):
        parse_value("x.safetensors")


def test_one_key_is_read_without_the_others():
    safetensors.numpy.save_file({"large": np.zeros(1 << 23, np.uint8), "small": MATRIX}, "m.safetensors")
    tracemalloc.start()
    read = parse_value("m.safetensors:small")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array_equal(read, MATRIX)
    assert peak < 1 << 22


def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(monkeypatch):
    def fill_the_disk(stream, array):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    (path := Path("x.npy")).write_text("old")
    monkeypatch.setattr(np, "save", fill_the_disk)
    with pytest.raises(ArgumentError, match="No space left"):
        data_files.write(path, {"x": MATRIX})
    assert list(Path().iterdir()) == [path]
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "count", "message"),
    [("x.txt", 1, "format"), ("no/x.npy", 1, "no directory"), ("x.npy", 2, "hold one array"), ("x.npz", 0, "nothing")],
)
def test_bad_destinations(name, count, message):
    with pytest.raises(ArgumentError, match=message):
        data_files.write(Path(name), {f"r{i}": MATRIX for i in range(count)})
    assert not list(Path().iterdir())
