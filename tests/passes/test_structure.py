"""What the passes make of a kernel: which values get memory, and which loops get tiles, threads and lanes."""

import re

import numpy as np
import pytest

import tilec
from kernels import kernel

MATRIX = np.ones((40, 50), np.float32)
CUBE = np.ones((3, 40, 50), np.float32)
VECTOR = np.ones(50, np.float32)
INDICES = np.zeros(50, np.int64)


def after(stage, body, *arguments):
    parameters = ", ".join("xyzw"[: len(arguments)])
    source = f"@jit\ndef k({parameters}):\n" + "".join(f"    {line}\n" for line in body.strip().split("\n"))
    return kernel(source, {"target": "avx2"}).emit(*arguments, stage=stage)


def tensors_in(text):
    return re.findall(r"alloc \S+: \w+\[(.*)\]", text)


def test_softmax_keeps_one_row_per_thread():
    text = tilec.load("softmax").softmax.emit(MATRIX, stage="memory")
    assert tensors_in(text) == ["N"]
    assert text.index("parallel") < text.index("[N]")


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm", "swiglu", "subs"])
def test_whole_tensor_programs_are_threaded_and_need_no_scratch(name):
    others = {"rms_norm": [VECTOR], "layer_norm": [VECTOR, VECTOR], "swiglu": [MATRIX], "subs": [2.0]}[name]
    text = getattr(tilec.load(name), name).emit(MATRIX, *others, stage="memory")
    assert tensors_in(text) == []
    assert text.count("parallel") == 1


def test_layout_ops_and_broadcasts_fuse():
    text = after("fuse", "return exp(transpose(x, 0, 1)[1:, ::2] * y[1:, None]) + 1", MATRIX, VECTOR)
    assert tensors_in(text) == []
    assert text.count("for ") == 2


def test_a_costly_broadcast_operand_is_computed_once():
    lines = after("fuse", "return x * exp(y)", MATRIX, VECTOR).splitlines()
    (exp,) = (line for line in lines if "exp(" in line)
    (mul,) = (line for line in lines if "mul(" in line)
    assert exp.index(exp.strip()) < mul.index(mul.strip())


def test_a_view_is_copied_only_if_it_is_overwritten():
    assert tensors_in(after("fuse", "x[:20] = x[20:40] * 2", MATRIX)) == []
    assert len(tensors_in(after("fuse", "x[1:21] = x[:20] * 2", MATRIX))) == 1


@pytest.mark.parametrize(
    ("body", "jammed"),
    [
        ("return sum(x, 0)", True),
        ("return sum(x / sum(x, 1, keepdim=True), 0)", True),
        ("return sum(x, 1)", False),
        ("return sum(tanh(exp(x)) * erf(x), 0)", False),
    ],
)
def test_cheap_rows_that_update_one_vector_run_side_by_side(body, jammed):
    assert ("_rest" in after("jam", body, MATRIX)) == jammed


def test_tile_shapes_shape_the_loops():
    steps = re.findall(r"range\(0, .*, (\d+)\)", after("tiling", "set_tile_shapes(3, 24)\nreturn x + 1", MATRIX))
    assert steps == ["3", "24"]


def test_dead_values_and_variables_go():
    body = "unused = 0.0\nfor i in loop(x.shape[0]):\n    unused = unused * 2 + sum(x[i])\nreturn x + 1"
    assert "reduce" not in after("simplify", body, MATRIX)


@pytest.mark.parametrize(
    ("update", "threaded"),
    [
        ("y[i] = x[i] * 2", True),
        ("y[0] += x[i]", True),
        ("y[0] = maximum(y[0], x[i])", True),
        ("y[0] = y[0] + x[i] - 2 * x[i]", True),
        ("index_add_(y, 0, z[i : i + 1], x[i : i + 1])", True),
        ("assert x[i, 0] > 0\n    y[i] = x[i]", True),
        ("y[0] = x[i]", False),
        ("y[0] += x[i] * y[0]", False),
        ("y[i] = y[i - 1] + x[i]", False),
        ("y[i : i + 2] = x[i : i + 2]", False),
        ("y[z[i]] = x[i]", False),
        ("print(i)\n    y[i] = x[i]", False),
    ],
)
def test_a_loop_gets_threads_if_its_iterations_are_independent(update, threaded):
    text = after("parallelize", f"for i in loop(1, x.shape[0]):\n    {update}", MATRIX, MATRIX.copy(), INDICES)
    assert ("parallel i_" in text) == threaded


def test_a_promise_gives_threads_to_positions_from_data():
    body = "for i in loop(x.shape[0], parallel=True):\n    y[z[i]] = x[i]"
    assert "\n    parallel" in after("parallelize", body, MATRIX, MATRIX.copy(), INDICES)


def test_nested_loops_collapse():
    body = "for i in loop(x.shape[0]):\n    for j in loop(0, x.shape[1], 8):\n        y[i, j : j + 8] = x[i, j : j + 8]"
    assert "parallel i_task, j_task" in after("parallelize", body, MATRIX, MATRIX.copy())


def test_scratch_is_reused():
    body = "for _ in range(6):\n    x = cumsum(transpose(x, 0, 1), 0)\nreturn x"
    text = after("memory", body, MATRIX)
    assert len(tensors_in(text)) > 6
    assert len(set(re.findall(r"\] in (slot\S*)", text))) <= 4


def test_an_authors_scalar_loop_is_vectorised():
    text = after("vectorize", "t = 0.0\nfor i in loop(x.shape[0]):\n    t += x[i] * i\nreturn t", VECTOR)
    assert "vf64.reduce_add" in text


def test_c_size_is_flat_in_tile_width_and_linear_in_steps():
    def size(width, steps):
        body = f"set_tile_shapes({width})\nfor _ in range({steps}):\n    x = x * x + x\nreturn x"
        return len(after("c", body, VECTOR))

    assert size(65536, 40) < 1.1 * size(64, 40)
    assert size(64, 160) < 2.2 * size(64, 80)


def test_chains_of_reshapes_do_not_blow_up():
    body = "for _ in range(16):\n    x = reshape(transpose(x, 0, 1), x.shape)\nreturn x"
    for tile in ("x", "x[:6, :35, :8]"):
        assert len(after("c", f"x = {tile}\n{body}", np.ones((6, 35, 8), np.float32))) < 300_000


def test_a_loop_over_a_batch_shares_its_grid_with_the_blocks_of_a_product():
    text = after("parallelize", "for b in loop(x.shape[0]):\n    z[b] = x[b] @ y", CUBE, MATRIX, CUBE.copy())
    assert "parallel b_task, first_row_task, first_column_task" in text


@pytest.mark.parametrize(
    "body", ["return sum(x, 0)", "for j in loop(0, 50, 8):\n    y += x[:, j : j + 8] @ z[j : j + 8]"]
)
def test_with_one_chunk_the_threads_go_inside_the_loop(body):
    text = after("parallelize", body, MATRIX, MATRIX.copy(), MATRIX.copy())
    assert "parallel" in text.rpartition("else:")[2]


def test_reshapes_of_contiguous_tensors_cost_no_copy_and_no_gather():
    body = "t = reshape(x, [x.shape[0], 2, -1])\nreturn reshape(t - mean(t, -1, keepdim=True), x.shape)"
    assert tensors_in(after("fuse", body, CUBE)) == []
    assert "vgather" not in after("c", body, CUBE)


def test_the_lanes_skip_an_axis_of_a_few_elements_and_transposes_are_in_registers():
    assert "reduce_" not in after("c", "return amax(reshape(x, [-1, 2]), 1)", VECTOR)
    assert "strided" not in after("c", "return transpose(x, 0, 1) + 1", MATRIX)


def prefetched_in(text):
    return re.findall(r"prefetch (\w+)", text)


def test_each_piece_of_a_row_fetches_what_it_touches():
    fillpad = tilec.load("fillpad").fillpad.options(target="avx2")
    text = fillpad.emit(MATRIX, (30, 1000), 0, (16, 1024), stage="prefetch")
    copy, _ = text.split("= x[")
    assert prefetched_in(copy) == ["x", "y"]


def test_a_masked_tail_fetches_ahead_too():
    text = tilec.load("softmax").softmax.options(target="avx2").emit(MATRIX, stage="vectorize")
    assert prefetched_in(text) == ["x", "y"] * 2
