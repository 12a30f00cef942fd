import pytest

from everyday.cases import CASES
from stages import CUBE, MATRIX, after, found, grids, ones, temporaries
from tilec.ir import loops


def routines(function):
    return [call.routine for call in found(loops.Call, function)]


@pytest.mark.parametrize(("size", "called"), [(4, []), (16, []), (200, ["tc_matmul_f32"])])
def test_only_a_large_product_calls_the_routine(size, called):
    assert routines(after("fuse", "return x @ y", ones(500, size, size), ones(500, size, size))) == called


def test_an_operand_that_a_loop_reuses_is_packed_before_it():
    body = "for i in loop(0, x.shape[0], 96):\n    z[i : i + 96] = x[i : i + 96] @ y"
    packing, using = (s for s in after("fuse", body, MATRIX, MATRIX.T, ones(400, 400)).body if isinstance(s, loops.For))
    assert (routines(packing), routines(using)) == (["tc_pack_f32"], ["tc_matmul_f32"])


def test_a_loop_over_a_batch_shares_its_grid_with_the_blocks_of_a_product():
    function = after(
        "parallelize", "for b in loop(x.shape[0]):\n    z[b] = x[b] @ y", CUBE, ones(500, 500), CUBE.copy()
    )
    assert ["b", "first_row", "first_column"] in grids(function)


def test_plain_attention_needs_memory_linear_in_the_length():
    case = CASES["attention as two products"]
    function = after("memory", case.load(), *case.inputs())
    sizes = [alloc.buffer.size for alloc in found(loops.Alloc, function)]

    def elements(length):
        return sum(size.evaluate({s: min(length, s.upper.constant) for s in size.symbols}) for size in sizes)

    assert elements(100_000) < 11 * elements(10_000)


@pytest.mark.parametrize("tail", ["relu({} + z[0])", "gelu({}) * z", "where({} > 0, z, 1.5)"])
def test_any_elementwise_tail_is_an_epilogue(tail):
    function = after("fuse", f"return {tail.format('x @ y')}", MATRIX, MATRIX.T, ones(400, 400))
    assert routines(function)[-1] == "tc_matmul_f32"
    assert not found(loops.Store, function)


def test_the_hidden_layer_of_an_mlp_lives_in_bands():
    function = after("memory", "return relu(x @ y) @ z", ones(20_000, 64), ones(64, 256), ones(256, 64))
    assert "first_row" in grids(function)[-1]
    assert not [shape for shape in temporaries(function) if shape[0] in ("20000", "x_size0")]
