import pytest

from stages import INDICES, MATRIX, after, found, grids
from tilec.ir import loops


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
    function = after("parallelize", f"for i in loop(1, x.shape[0]):\n    {update}", MATRIX, MATRIX.copy(), INDICES)
    assert any(grid[0] in ("i", "i_chunk") for grid in grids(function)) == threaded


def test_parallel_true_gives_threads_to_positions_from_data():
    body = "for i in loop(x.shape[0], parallel=True):\n    y[z[i]] = x[i]"
    assert [grid[0] for grid in grids(after("parallelize", body, MATRIX, MATRIX.copy(), INDICES))] == ["i"]


def test_nested_loops_collapse():
    body = "for i in loop(x.shape[0]):\n    for j in loop(0, x.shape[1], 8):\n        y[i, j : j + 8] = x[i, j : j + 8]"
    assert grids(after("parallelize", body, MATRIX, MATRIX.copy())) == [["i", "j"]]


@pytest.mark.parametrize(
    "body", ["return sum(x, 0)", "for j in loop(0, 500, 8):\n    y += x[:, j : j + 8] @ z[j : j + 8]"]
)
def test_with_one_chunk_the_threads_go_inside_the_loop(body):
    function = after("parallelize", body, MATRIX, MATRIX.copy(), MATRIX.copy())
    (choice,) = (statement for statement in function.body if isinstance(statement, loops.If) and statement.otherwise)
    assert found(loops.Parallel, loops.Forever(choice.otherwise, choice.span))


def test_neighbouring_tasks_share_the_larger_block():
    distances = after("parallelize", "return sum(abs(x[:, None] - y[None]), -1)", MATRIX, MATRIX)
    assert grids(distances) == [["row_block", "plane"]]
