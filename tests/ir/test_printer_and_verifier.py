import textwrap
from dataclasses import replace

import pytest

from tilec.context import Context
from tilec.diagnostics import InternalError
from tilec.frontend.objects import ScalarKind, TensorKind
from tilec.frontend.staging.kernels import stage
from tilec.frontend.staging.modules import Loader
from tilec.frontend.syntax.reading import read_source
from tilec.ir import tile
from tilec.ir.dtypes import FP32, INT32, INT64
from tilec.ir.index import ZERO, index
from tilec.ir.printer import print_function
from tilec.ir.verifier import verify
from tilec.transforms.overlap import overlap_exchanges
from tilec_runtime.targets import TARGETS


def staged(body):
    source = read_source("k.tile", "def k(x, n):\n" + textwrap.indent(textwrap.dedent(body), "    "))
    arguments = {"x": TensorKind(FP32, ("M", 8), unit_stride=True), "n": ScalarKind(INT64)}
    return stage(Loader(None).evaluate(source)["k"], arguments, lambda: 2)


def test_printing_gives_every_thing_its_own_name():
    function = staged("""
        set_tile_shapes(2, 8)
        for i in loop(0, len(x), 4):
            t = x[i:i + 4, ::2]
            t = t * t
            for i in loop(n):
                if i == 2:
                    break
        return t[0] if False else x + 1
    """)
    assert print_function(function) == textwrap.dedent("""\
        kernel k(x: fp32[M, 8], n: int64) -> (result: fp32[M, 8]):
            for i in loop(0, M, 4):
                %t: fp32[4, 4] valid [min(4, M - i), 4] = read(x[i:, 0::2])
                %t.1: fp32[4, 4] valid [min(4, M - i), 4] = mul(%t, %t)
                for i.1 in loop(0, max(0, min(4611686018427387904, n)), 1):
                    %1: int64 = index(i.1)
                    %2: int64 = constant(2)
                    %3: bool = eq(%1, %2)
                    if %3:
                        break
            %4: fp32[M, 8] = read(x[0:, 0:])
            %5: fp32 = constant(1.0)
            %6: fp32[M, 8] = add(%4, %5)
            result[0:, 0:] = %6 over [M, 8] vector tiles [2, 8]
    """)


EVERY_STATEMENT = """
    y = tensor([4, 8])
    y[:] = x[:4] * 2
    total = all_reduce(y)
    x *= 2
    y += total
    index_add_(y, 0, arange(4), y)
    while x[0, 0] < n:
        x += all_reduce(x)
    for i in loop(n, parallel=True):
        if i > argmax(x):
            print("at", i)
        else:
            continue
    return y
"""


def test_every_statement_prints_and_verifies():
    def overlapped():
        return overlap_exchanges(staged(EVERY_STATEMENT), Context(TARGETS["scalar"]))

    function = overlapped()
    verify(function)
    text = print_function(function)
    assert {type(statement) for statement in tile.walk(function.body)} == set(tile.Statement.__args__)
    for expected in (
        "y[axis 0 at %",
        "] += %",
        "forever:",
        "= all_reduce(",
        "send(0, all_reduce(",
        "= receive(0)",
        "check %",
        "let ",
        "parallel):",
        "'at {}\\n'",
    ):
        assert expected in text
    assert text == print_function(overlapped())


def test_a_combining_write_shows_its_op():
    function = staged("x[:] = 0")
    combining = replace(function, body=(*function.body[:-1], replace(function.body[-1], combine="maximum")))
    assert "x[0:, 0:] maximum= %" in print_function(combining)


def with_last(**changes):
    return lambda body: (*body[:-1], replace(body[-1], **changes))


def with_operand(position):
    return lambda body: (*body, replace(body[-1], operands=(body[-1].operands[0], body[position])))


@pytest.mark.parametrize(
    ("source", "plant", "message"),
    [
        ("t = x + 1", lambda body: body[::-1], "value .* is out of scope"),
        ("t = x + 1", lambda body: body + body[-1:], "defined twice"),
        ("t = x + 1", with_last(dtype=INT32), "gives int32"),
        ("t = x + 1", with_last(valid=(ZERO,)), "differ in rank"),
        ("t = x + 1", with_last(operands=()), "number of operands"),
        ("t = x + 1", lambda body: with_last(shape=(body[-1].shape[0], index(9)))(body), "operand of shape"),
        ("t = arange(8); u = x + 1", with_operand(0), "operand of shape"),
        ("t = cast(x, DT_INT32); u = x + 1", with_operand(1), "differ in dtype"),
        ("t = sum(x, 0)", with_last(shape=(), valid=()), "wrong rank"),
        ("t = zeros([4])", lambda body: body[1:], "buffer `t` is out of scope"),
        ("x[:] = 0", with_last(extents=()), "wrong rank"),
        ("x[:] = 0", with_last(combine="sub"), "cannot combine"),
        ("t = arange(8); y = zeros([8])", lambda b: with_last(value=b[0])(b), "int64 is written"),
        ("for i in loop(n): t = x[i:]", lambda body: body[-1].body, "symbol `i` is out of scope"),
        ("for i in loop(n): break", lambda body: body[-1].body, "outside a loop"),
        ("for i in loop(n): pass", with_last(step=ZERO), "not positive"),
        ("if n: t = x + 1", lambda body: (*body, replace(body[-1].then[-1])), "out of scope"),
        ("if n: pass", lambda body: with_last(condition=body[0])(body), "not a bool scalar"),
        ("assert n", lambda body: with_last(condition=body[0])(body), "not bool"),
        ("t = argmax(x)", lambda body: with_last(value=body[0])(body), "not an int64 scalar"),
    ],
)
def test_planted_faults_are_found(source, plant, message):
    function = staged(source)
    verify(function)
    with pytest.raises(InternalError, match=rf"k\.tile:2:\d+: malformed tile IR: .*{message}"):
        verify(replace(function, body=plant(function.body)))
