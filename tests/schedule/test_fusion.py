"""Which values get memory, in what order axes are traversed, and which nests are fused."""

import numpy as np
import pytest

from stages import CUBE, MATRIX, VECTOR, after, bundled, found, loop_names, ones, ops_in, temporaries, with_lanes
from tilec.ir import loops


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "swiglu", "subs"])
def test_whole_tensor_programs_are_one_loop_without_scratch(name):
    others = {"rms_norm": [VECTOR], "layer_norm": [VECTOR, VECTOR], "swiglu": [MATRIX], "subs": [2.0]}[name]
    function = after("fuse", bundled(name), MATRIX, *others)
    assert temporaries(function) == []
    assert sum(isinstance(statement, loops.For) for statement in function.body) == 1


def test_layout_ops_and_broadcasts_fuse():
    function = after("fuse", "return exp(transpose(x, 0, 1)[1:, ::2] * y[1:, None]) + 1", MATRIX, VECTOR)
    assert temporaries(function) == []
    assert len([store for store in found(loops.Store, function) if store.position]) == 1


def test_a_costly_broadcast_operand_is_computed_once():
    first, rows, _ = found(loops.For, after("fuse", "return x * exp(y)", MATRIX, VECTOR))
    assert (ops_in(first), ops_in(rows)) == (["exp"], ["mul"])


def test_a_view_is_copied_only_if_it_is_overwritten():
    assert temporaries(after("fuse", "x[:20] = x[20:40] * 2", MATRIX)) == []
    assert len(temporaries(after("fuse", "x[1:21] = x[:20] * 2", MATRIX))) == 1


def test_reshapes_of_contiguous_tensors_cost_no_copy_and_no_gather():
    body = "t = reshape(x, [x.shape[0], 2, -1])\nreturn reshape(t - mean(t, -1, keepdim=True), x.shape)"
    function = after("vectorize", body, CUBE)
    assert temporaries(function) == []
    assert not any(load.lanes and load.lanes.offsets for load in found(loops.Load, function))


def test_tile_shapes_shape_the_loops():
    function = after("fuse", "set_tile_shapes(3, 24)\nreturn x + 1", MATRIX)
    assert [loop.step for loop in found(loops.For, function)] == [3, 24, 1, 1]


def test_memory_is_traversed_in_its_own_order():
    body = "x[:] = x * y"
    assert loop_names(after("fuse", body, MATRIX, VECTOR)) == ["row", "column"]
    assert loop_names(after("fuse", body, np.asfortranarray(MATRIX), VECTOR)) == ["column", "row"]


def test_contiguous_axes_are_collapsed():
    assert loop_names(after("fuse", "return x + 1", CUBE)) == ["element"]
    assert loop_names(after("fuse", "return x + 1", CUBE[..., :300])) == ["plane", "row", "column"]


def test_a_transpose_is_cut_into_tiles_and_needs_no_temporary():
    function = after("fuse", "return transpose(x, 0, 1) + 1", MATRIX)
    assert [loop.step for loop in found(loops.For, function)] == [256, 64, 1, 1]
    assert temporaries(function) == []


def test_a_stencil_keeps_only_a_band_of_its_producer():
    body = "h = exp(x[:, 1:] + x[:, :-1])\nreturn h[:-2] + h[1:-1] + h[2:]"
    (alloc,) = (alloc for alloc in found(loops.Alloc, after("fuse", body, MATRIX)) if alloc.buffer.rank)
    assert alloc.buffer.shape[0].evaluate(dict.fromkeys(alloc.buffer.shape[0].symbols, 10_000)) == 16 + 2


def test_independent_rows_leave_a_loop_over_time():
    body = "for t in loop(1, x.shape[1]):\n    x[:, t] += 0.5 * x[:, t - 1]"
    assert loop_names(after("fuse", body, MATRIX))[1:] == ["t"]


@pytest.mark.parametrize(("to", "at", "copies"), [(":-1", "1:", 0), ("1:", ":-1", 1)])
def test_an_update_from_elements_further_on_needs_no_temporary(to, at, copies):
    function = after("schedule", f"for i in loop(x.shape[0]):\n    x[i, {to}] = 2 * x[i, {at}] + 1", MATRIX)
    assert len(temporaries(function)) == copies and len(with_lanes(function)) == 1 + copies


def test_a_temporary_lies_in_memory_as_its_source_does():
    function = after("fuse", "t = exp(x)\nreturn t / sum(t)", np.asfortranarray(ones(300, 400)))
    (store,) = (store for store in found(loops.Store, function) if store.buffer.name == "t")
    (load,) = (load for load in found(loops.Load, function) if load.buffer.name == "x")
    assert store.position == load.position[::-1]
