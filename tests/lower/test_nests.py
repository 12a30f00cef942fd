from stages import MATRIX, VECTOR, after, found, loop_names
from tilec.ir.nests import Nest


def kinds(nest):
    return [axis.kind for axis in nest.axes]


def test_lowering_leaves_the_order_open():
    function = after("nests", "return sum(exp(x) * y, 0)", MATRIX, VECTOR)
    (nest,) = found(Nest, function)
    assert (kinds(nest), nest.accumulation.combine) == (["reduction", "parallel"], "add")
    assert loop_names(function) == []


def test_a_product_is_a_nest_like_any_other():
    (nest,) = found(Nest, after("nests", "return x @ transpose(x, 0, 1)", MATRIX))
    assert kinds(nest) == ["parallel", "parallel", "reduction"]
    assert not nest.in_routine


def test_argmax_and_cumsum_take_one_pass():
    nests = found(Nest, after("nests", "return argmax(x, 1), cumsum(x, 1)", MATRIX))
    assert [nest.accumulation.stores for nest in nests] == ["position", "running"]
