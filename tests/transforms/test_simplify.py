from stages import MATRIX, after
from tilec.ir import tile


def ops_in(function):
    return [statement.op.name for statement in tile.walk(function.body) if isinstance(statement, tile.Value)]


def test_dead_values_and_variables_go():
    body = "unused = 0.0\nfor i in loop(x.shape[0]):\n    unused = unused * 2 + sum(x[i])\nreturn x + 1"
    assert "mul" in ops_in(after("tile", body, MATRIX))
    assert sorted(ops_in(after("simplify", body, MATRIX))) == ["add", "constant", "read"]


def test_equal_values_are_computed_once():
    assert ops_in(after("simplify", "return exp(x) + exp(x)", MATRIX)).count("exp") == 1


def test_an_update_becomes_a_reduction():
    function = after("simplify", "for i in loop(x.shape[0]):\n    y[0] = y[0] + x[i]", MATRIX, MATRIX.copy())
    assert [s.combine for s in tile.walk(function.body) if isinstance(s, tile.Write)] == ["add"]
