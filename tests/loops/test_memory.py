from stages import MATRIX, after, bundled, found, temporaries
from tilec.ir import loops


def test_softmax_keeps_one_row_per_thread():
    function = after("memory", bundled("softmax"), MATRIX)
    (grid,) = found(loops.Parallel, function)
    assert temporaries(function) == temporaries(grid) == [["N"]]
    assert (len(function.shared_slots), len(function.thread_slots)) == (0, 1)


def test_scratch_is_reused():
    function = after("memory", "for _ in range(6):\n    x = cumsum(transpose(x, 0, 1), 0)\nreturn x", MATRIX)
    assert len(temporaries(function)) > 6
    assert len(function.shared_slots) <= 3
