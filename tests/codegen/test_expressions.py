"""How indices are printed in C."""

from tilec.codegen.expressions import Expressions
from tilec.ir.index import Symbol, index, wrapped


def test_a_sum_that_may_wrap_keeps_its_brackets_as_a_factor():
    start = Symbol("start")
    assert Expressions({start: "start"}).factor(wrapped(index(start) + 1)) == "(start + 1)"
