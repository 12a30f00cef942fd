"""SIMD loads and stores on every target. Arrays are as short as the access allows and border inaccessible pages."""

import itertools

import numpy as np
import pytest

from runtime.simd.driver import on_every_target, run, run_elementwise
from runtime.simd.kernels import FAR_STORAGE, FAR_STRIDE, TRANSPOSED_SHAPES, transposed_name
from runtime.simd.vocabulary import STORAGE, assert_same, cast, probing_operands, random_values

pytestmark = on_every_target
for_every_storage = pytest.mark.parametrize("s", STORAGE)


def partial_accesses(target):
    return [{"n": n, "guard_in_front": front} for n in range(1, target.lanes + 1) for front in (False, True)]


def padded_lanes(target, s, elements):
    lanes = cast(elements, STORAGE[s].lane)
    return np.concatenate([lanes, np.zeros(target.lanes - len(lanes), lanes.dtype)])


def garbage_lanes(target, s):
    return np.ones(target.lanes, STORAGE[STORAGE[s].lane].dtype)


@for_every_storage
@pytest.mark.parametrize("form", ["", "v"], ids=["scalar", "vector"])
def test_load_widens(target, s, form):
    dtype, lane = np.dtype(STORAGE[s].dtype), STORAGE[s].lane
    if dtype.itemsize <= 2:
        raw = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
        memory = raw if s == "bool" else raw.view(dtype)
    else:
        (memory,) = probing_operands([s], np.random.default_rng(1))
    assert_same(run_elementwise(target, f"{form}load_{s}", lane, memory), cast(memory, lane), memory)


@for_every_storage
@pytest.mark.parametrize("form", ["", "v"], ids=["scalar", "vector"])
def test_store_rounds_or_wraps(target, s, form):
    (lanes,) = probing_operands([STORAGE[s].lane], np.random.default_rng(2))
    if s in ("f16", "bf16"):
        # Floats at and beside every midpoint of neighbouring 16-bit values.
        steps = cast(np.arange(2**15, dtype=np.uint16).view(STORAGE[s].dtype), "f32")
        steps = steps[np.isfinite(steps)]
        ties = (steps[:-1] + np.diff(steps) / 2).view(np.int32)
        lanes = np.concatenate([lanes, *((ties + offset).view(np.float32) for offset in (-1, 0, 1))])
    assert_same(run_elementwise(target, f"{form}store_{s}", s, lanes), cast(lanes, s), lanes)


@for_every_storage
def test_whole_vector_touches_nothing_else(target, s):
    memory = random_values(s, target.lanes, np.random.default_rng(3))
    for front in (False, True):
        lanes, _ = run(target, f"vload_{s}", garbage_lanes(target, s), memory, n=target.lanes, guard_in_front=front)
        stored, _ = run(target, f"vstore_{s}", np.zeros_like(memory), lanes, n=target.lanes, guard_in_front=front)
        assert_same(stored, memory)


@for_every_storage
@pytest.mark.parametrize("form", ["n", "strided"])
def test_partial_load(target, s, form):
    rng = np.random.default_rng(4)
    for access, stride in itertools.product(partial_accesses(target), [1] if form == "n" else [3, 0, -2]):
        offsets = np.arange(access["n"]) * stride
        memory, origin = random_values(s, np.ptp(offsets) + 1, rng), -offsets.min()
        lanes = garbage_lanes(target, s)
        actual, _ = run(target, f"vload_{s}_{form}", lanes, memory, stride=stride, origin=origin, **access)
        assert_same(actual, padded_lanes(target, s, memory[origin + offsets]))


@for_every_storage
@pytest.mark.parametrize("form", ["n", "strided"])
def test_partial_store(target, s, form):
    rng = np.random.default_rng(5)
    for access, stride in itertools.product(partial_accesses(target), [1] if form == "n" else [3, 0, -2]):
        offsets = np.arange(access["n"]) * stride
        memory, origin = random_values(s, np.ptp(offsets) + 1, rng), -offsets.min()
        lanes = random_values(STORAGE[s].lane, target.lanes, rng)
        actual, _ = run(target, f"vstore_{s}_{form}", memory, lanes, stride=stride, origin=origin, **access)
        for offset, element in zip(offsets, cast(lanes, s), strict=False):
            memory[origin + offset] = element
        assert_same(actual, memory)


def transposed_accesses(target, s):
    """The constants of a kernel, its arguments, and the offset of each column's lanes in the shortest memory."""
    for shape in [(None, None), *TRANSPOSED_SHAPES[s]]:
        for count in [shape[1]] if shape[1] else [1, 7, 64]:
            strides = [shape[0]] if shape[0] else [count, count + 3, -count - 1, 0]
            used = {1, target.lanes // 2 + 1, target.lanes - 1, target.lanes} - {0}
            for stride, n, front in itertools.product(strides, used, (0, 1)):
                offsets = np.arange(count)[:, None] + np.arange(n) * stride
                origin = -offsets.min()
                arguments = {"n": n, "stride": stride, "count": count, "origin": origin, "guard_in_front": front}
                yield shape, arguments, origin + offsets


@for_every_storage
def test_transposed_load(target, s):
    rng = np.random.default_rng(7)
    for shape, arguments, offsets in transposed_accesses(target, s):
        memory, lanes = random_values(s, offsets.max() + 1, rng), np.tile(garbage_lanes(target, s), len(offsets))
        actual, _ = run(target, transposed_name("vload", s, *shape), lanes, memory, **arguments)
        assert_same(actual, np.concatenate([padded_lanes(target, s, memory[column]) for column in offsets]))


@for_every_storage
def test_transposed_store(target, s):
    rng = np.random.default_rng(8)
    for shape, arguments, offsets in transposed_accesses(target, s):
        if arguments["stride"] == 0:
            continue
        memory = random_values(s, offsets.max() + 1, rng)
        lanes = random_values(STORAGE[s].lane, len(offsets) * target.lanes, rng)
        actual, _ = run(target, transposed_name("vstore", s, *shape), memory, lanes, **arguments)
        memory[offsets] = cast(lanes, s).reshape(len(offsets), -1)[:, : arguments["n"]]
        assert_same(actual, memory)


@for_every_storage
def test_gather_ignores_the_offsets_of_dead_lanes(target, s):
    rng = np.random.default_rng(6)
    for access in partial_accesses(target):
        memory, n = random_values(s, 21, rng), access["n"]
        offsets = np.concatenate([rng.integers(-10, 11, n), rng.integers(2**58, 2**59, target.lanes - n)])
        actual, _, _ = run(target, f"vgather_{s}", garbage_lanes(target, s), memory, offsets, origin=10, **access)
        assert_same(actual, padded_lanes(target, s, memory[10 + offsets[:n]]))


@pytest.mark.parametrize("s", FAR_STORAGE)
def test_strides_beyond_32_bits(target, s):
    values, n = np.arange(1, target.lanes + 1).astype(STORAGE[s].dtype), min(2, target.lanes)
    actual, _ = run(target, f"reverse_far_apart_{s}", values, values, n=n, stride=FAR_STRIDE)
    assert_same(actual, padded_lanes(target, s, values[:n][::-1]))
