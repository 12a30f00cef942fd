from kernels import BF16
from stages import MATRIX, VECTOR, after, found, ops_in
from tilec.ir import loops


def test_naming_a_value_changes_nothing():
    bodies = ["y = cast(x * 3, DT_BF16)\nreturn y", "return cast(x * 3, DT_BF16)"]
    assert [ops_in(after("fuse", body, MATRIX)) for body in bodies] == [["mul"], ["mul"]]


def test_nests_that_share_a_loop_share_their_values():
    function = after("fuse", "return x * x + 1, x * x - 1", MATRIX.astype(BF16))
    assert ops_in(function).count("mul") == 1


def test_checks_and_steady_values_leave_a_loop():
    function = after("fuse", "for j in loop(x.shape[0]):\n    y[j] = x[j] * exp(z[0])", VECTOR, VECTOR.copy(), VECTOR)
    (loop,) = found(loops.For, function)
    assert found(loops.Check, function) and not found(loops.Check, loop)
