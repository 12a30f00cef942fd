"""Backward passes, traces and compiled functions see the Python state that their kernel's call saw."""

import array
import dataclasses
import types

import numpy as np
import pytest

import tilec

torch = pytest.importorskip("torch")

from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Converting a")


GAIN = 2.0


class Settings:
    def __init__(self):
        self.gain, self.gains, self.inner = 2.0, [2.0], types.SimpleNamespace(gain=2.0)

    @property
    def fresh(self):
        return Box(self.gain)


class Box:
    def __init__(self, gain):
        self.gain = gain


@dataclasses.dataclass
class Record:
    gain: int


def reading(what):
    """The function 2 x^3, and a function that sets the gain of 2 to another value."""
    settings, numbers, table, buffer = Settings(), [2.0], {"gain": 2.0}, array.array("f", [2.0])
    record, vector, number, gain = types.SimpleNamespace(gain=2.0), np.float32([2]), np.array(2.0), 2.0
    layer = types.SimpleNamespace(gain=2.0, w=tilec.pack(np.ones((1, 1), np.float32)))

    def set_closure(value):
        nonlocal gain
        gain = value

    def scalar(x, gain: tilec.Scalar()):
        return x**3 * gain

    def backward(self, x, grad_outputs):
        return 3 * x * x * self.gain * grad_outputs

    def attribute_of(owner):
        return lambda value: setattr(owner, "gain", value)

    def item_of(owner, key=0):
        return lambda value: owner.__setitem__(key, value)

    definition, arguments, change = {
        "attribute": (lambda self, x: x**3 * self.gain, [settings], attribute_of(settings)),
        "inner attribute": (lambda self, x: x**3 * self.inner.gain, [settings], attribute_of(settings.inner)),
        "list in self": (lambda self, x: x**3 * self.gains[0], [settings], item_of(settings.gains)),
        "property": (lambda self, x: x**3 * self.fresh.gain, [settings], attribute_of(settings)),
        "own backward": (lambda self, x: x**3 * 2, [settings], attribute_of(settings)),
        "list": (lambda c, x: x**3 * c[0], [numbers], item_of(numbers)),
        "dict": (lambda c, x: x**3 * c["gain"], [table], item_of(table, "gain")),
        "record": (lambda c, x: x**3 * c.gain, [record], attribute_of(record)),
        "record with a matrix": (lambda c, x: x**3 * c.gain * c.w[0, 0], [layer], attribute_of(layer)),
        "global": (lambda x: x**3 * GAIN, [], item_of(globals(), "GAIN")),
        "closure": (lambda x: x**3 * gain, [], set_closure),
        "passed closure": (lambda f, x: f(x**3), [lambda t: t * gain], set_closure),
        "array": (lambda w, x: x**3 * w[0], [vector], item_of(vector)),
        "array in a list": (lambda w, x: x**3 * w[0][1], [[np.broadcast_to(vector, 3)]], item_of(vector)),
        "buffer": (lambda w, x: x**3 * w[0], [buffer], item_of(buffer)),
        "scalar": (scalar, [], item_of(number, ())),
    }[what]
    kernel = tilec.jit(definition, backward=backward if what == "own backward" else None)
    return (lambda x: kernel(x, number)) if what == "scalar" else (lambda x: kernel(*arguments, x)), change


CONSTANTS = [
    "attribute", "inner attribute", "list in self", "property", "own backward", "list", "dict", "record", "global",
    "record with a matrix", "closure", "passed closure",
]  # fmt: skip


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("TILEC_INTERPRET", "1")
    monkeypatch.setitem(globals(), "GAIN", 2.0)


def slope(y, x, **options):
    return torch.autograd.grad(y.sum(), x, **options)[0]


@pytest.mark.parametrize("what", [*CONSTANTS, "array", "array in a list", "buffer", "scalar"])
def test_a_backward_pass_sees_what_its_forward_call_saw(interpreted, what):
    (function, change), x = reading(what), torch.ones(1, requires_grad=True)
    early = [function(x), function(x)]
    change(5.0)
    late = function(x)
    first = slope(early[0], x, create_graph=True)
    change(7.0)
    assert (first, slope(first, x), slope(early[1], x), slope(late, x)) == (6, 12, 6, 15)


def test_the_fast_path_of_a_later_state_does_not_serve_an_earlier_one(monkeypatch):
    (function, _), x = reading("global"), torch.ones(1, requires_grad=True)
    early = function(x)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    assert [slope(function(x), x), slope(function(x), x), slope(early, x), slope(function(x), x)] == [15, 15, 6, 15]


def test_a_container_that_takes_the_result_gives_the_old_gradient_or_an_error(interpreted):
    kernel, x = tilec.jit(lambda x, c, r: x * c["gain"] * r.gain), torch.ones(1, requires_grad=True)
    table, record = {"gain": 2.0}, types.SimpleNamespace(gain=3.0)
    table["last"] = y = kernel(x, table, record)
    table["gain"] = record.gain = 5.0
    assert slope(y, x, retain_graph=True) == 6
    record.last = y
    with pytest.raises(tilec.ArgumentError, match="has since changed and been given a tensor"):
        slope(y, x)


def test_a_helper_with_new_defaults_fails_the_backward_pass(interpreted):
    def helper(t, gain=2.0):
        return t * gain

    y = tilec.jit(lambda x: helper(x))(torch.ones(1, requires_grad=True))
    helper.__defaults__ = (5.0,)
    with pytest.raises(tilec.ArgumentError, match=r"helper\(\) has been given other code or defaults"):
        y.backward()


@pytest.mark.parametrize("what", CONSTANTS)
def test_a_trace_keeps_the_values_that_it_saw(interpreted, what):
    (function, change), x, traces = reading(what), torch.ones(1, requires_grad=True), []
    for gain in (2.0, 5.0, 2.0):
        change(gain)
        traces.append(make_fx(function)(x.detach()))
    change(7.0)
    assert [slope(trace(x), x) for trace in traces] == [6, 15, 6]
    assert what == "own backward" or [trace(x) for trace in traces] == [2, 5, 2]


@pytest.mark.parametrize("what", CONSTANTS)
def test_a_compiled_function_notices_a_change_and_its_backward_pass_does_not(interpreted, what):
    (function, change), x = reading(what), torch.ones(1, requires_grad=True)
    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager", fullgraph=what != "property")
    early = compiled(x)
    change(5.0)
    late = compiled(x)
    change(7.0)
    assert (slope(early, x), slope(late, x)) == (6, 15)


@pytest.mark.parametrize("what", ["attribute", "list in self", "global", "closure"])
def test_a_kernel_sees_what_the_compiled_function_has_just_assigned(interpreted, what):
    settings, gain = Settings(), 2.0
    kernel = tilec.jit(lambda self, x: x * (self.gain + self.gains[0] + GAIN + gain))

    def step(x):
        global GAIN
        nonlocal gain
        if what == "attribute":
            settings.gain += 1
        elif what == "list in self":
            settings.gains[0] += 1
        elif what == "global":
            GAIN += 1
        else:
            gain += 1
        return kernel(settings, x + 1)

    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager")
    assert [compiled(torch.zeros(1)) for _ in range(2)] == [9, 10]


def test_compile_follows_the_attributes_of_a_namespace(interpreted):
    kernel, given = tilec.jit(lambda x, c: x * c.w), types.SimpleNamespace(w=torch.ones(1))

    def function(x):
        made = types.SimpleNamespace()
        made.w = x + 1
        return kernel(x, given) + kernel(x, made)

    torch.compiler.reset()
    compiled = torch.compile(function, backend="aot_eager")
    assert compiled(torch.ones(1)) == 3
    given.w = torch.full((1,), 5.0)
    assert compiled(torch.ones(1)) == 7


@pytest.mark.parametrize("order", [1, -1])
def test_compile_tells_a_record_from_its_equal(interpreted, order):
    usual, equal = Record(2), Record(2)
    kernel = tilec.jit(lambda x, c, f: f(x) * (7 if c is usual else c.gain))
    torch.compiler.reset()
    compiled = torch.compile(lambda x, c: kernel(x, c, lambda t: t + 1), backend="aot_eager")
    assert [compiled(torch.zeros(1), c) for c in (usual, equal)[::order]] == [7, 2][::order]


@pytest.mark.parametrize("order", [1, -1])
def test_compile_tells_one_record_given_twice_from_two_that_are_equal(interpreted, order):
    one, other = Record(2), Record(2)
    kernel = tilec.jit(lambda x, a, b: x + (7 if a is b else a.gain))
    torch.compiler.reset()
    compiled = torch.compile(lambda x, a, b: kernel(x, a, b), backend="aot_eager", fullgraph=True)
    assert [compiled(torch.zeros(1), one, b) for b in (one, other)[::order]] == [7, 2][::order]


def test_a_property_sees_what_the_compiled_function_has_just_assigned_to_another_object(interpreted):
    settings = Settings()

    class Doubled:
        gain = property(lambda self: settings.gain * 2)

    doubled = Doubled()
    kernel = tilec.jit(lambda x: x * doubled.gain)

    def step(x):
        settings.gain += 1
        return kernel(x + 1)

    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager")
    for _ in range(2):
        assert compiled(torch.zeros(1)) == settings.gain * 2


def test_compile_tells_closures_of_one_function_apart(interpreted):
    kernel = tilec.jit(lambda x, f: f(x))
    torch.compiler.reset()
    compiled = torch.compile(lambda x, f: kernel(x, f), backend="aot_eager", fullgraph=True)
    assert [compiled(torch.ones(1), f) for f in map(lambda gain: lambda t: t * gain, (2, 3))] == [2, 3]
