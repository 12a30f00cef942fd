from stages import INDICES, MATRIX, after, bundled, found, ones, with_lanes
from tilec.ir import loops


def prefetched_in(holder):
    return [hint.buffer.name for hint in found(loops.Prefetch, holder)]


def test_each_piece_of_a_row_fetches_what_it_touches():
    copy, *_ = with_lanes(after("prefetch", bundled("fillpad"), MATRIX, (300, 1000), 0, (16, 1024)))
    assert prefetched_in(copy) == ["x", "y"]


def test_a_masked_tail_fetches_ahead_too():
    function = after("vectorize", bundled("softmax"), MATRIX)
    assert {name for tail in found(loops.If, function) for name in prefetched_in(tail)} == {"x", "y"}


def test_rows_that_indices_choose_are_fetched_ahead():
    function = after("prefetch", "return index_select(x, 0, y)", MATRIX, INDICES)
    (hint,) = (hint for hint in found(loops.Prefetch, function) if hint.buffer.name == "x")
    assert "position_ahead" in str(hint.position[0])


def test_short_rows_that_follow_each_other_are_read_a_page_ahead():
    function = after("prefetch", "return x[:, :-2] + x[:, 2:]", ones(40000, 58))
    (loop,) = with_lanes(function)
    read, written = (hint.position[-1] - loop.variable for hint in found(loops.Prefetch, loop))
    assert read == 1024 and written.constant < 256
