"""No build uses a stale constant: what is passed is keyed, and what is not is guarded."""

import dataclasses
import enum
import types

import numpy as np
import pytest

import tilec

pytestmark = pytest.mark.filterwarnings("error")

X = np.ones(3, np.float32)
GAIN = 2
SENTINEL = object()


@dataclasses.dataclass
class Config:
    gain: float


def test_a_mutable_default_is_keyed_by_its_present_value():
    config, gains = Config(2), [1]

    class Settings:
        gain = 1

    @tilec.jit
    def scale(x, c=config, *, g=gains, s=Settings):
        return x * c.gain * g[0] * s.gain

    for config.gain, gains[0], Settings.gain in [(2, 1, 1), (5, 1, 1), (2, 3, 1), (2, 1, 4), (2, 1, 1)]:
        assert [scale(X)[0] for _ in range(3)] == [config.gain * gains[0] * Settings.gain] * 3


def test_a_global_that_changes_is_noticed_by_the_next_call(monkeypatch):
    @tilec.jit
    def scale(x):
        return x * GAIN

    gradient = tilec.grad(scale, "x")
    for gain in (2, 5, 2, 2.0, 5):
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert [(scale(X)[0], gradient(X, grad_outputs=X)[0]) for _ in range(3)] == [(gain, gain)] * 3


def test_going_back_to_an_earlier_value_stages_nothing(monkeypatch):
    gain = 2
    kernel = tilec.jit(lambda x: x * gain).options(interpret=True)
    for gain in (2, 3):
        assert kernel(X)[0] == gain
    monkeypatch.setattr("tilec.frontend.staging.kernels.stage", None)
    for gain in (2, int("3")):
        assert kernel(X)[0] == gain


CHANGES = ["gain", "attribute", "list", "nested list", "dict", "helper", "builtin", "default", "keyword", "code"]


@pytest.mark.parametrize("change", CHANGES)
def test_all_that_is_read_from_outside_is_guarded(change, monkeypatch):
    gain, config, gains, table = 2, types.SimpleNamespace(inner=Config(2)), [2], {"gains": [2], "more": 2}

    def helper(t, a=1, *, b=1):
        return t * 2 * a * b

    def reloaded(t, a=1, *, b=1):
        return t * 7 * a * b

    def function(x):
        return abs(helper(x)) * gain * config.inner.gain * gains[0] * table["gains"][0] * table["more"]

    kernel = tilec.jit(function)
    assert [kernel(X)[0] for _ in range(3)] == [64] * 3
    match change:
        case "gain":
            gain = 5
        case "attribute":
            config.inner.gain = 5
        case "list":
            gains[0] = 5
        case "nested list":
            table["gains"].insert(0, 5)
        case "dict":
            table["more"] = 5
        case "helper":
            helper = lambda t: t * 5  # noqa: E731
        case "builtin":
            monkeypatch.setitem(globals(), "abs", lambda t: t + 3)
        case "default":
            helper.__defaults__ = (5,)
        case "keyword":
            helper.__kwdefaults__["b"] = 5
        case "code":
            helper.__code__ = reloaded.__code__
    assert [kernel(X)[0] for _ in range(3)] == [function(X)[0]] * 3 != [64] * 3


def test_a_kernels_own_defaults_may_be_replaced():
    def function(x, a=2, *, b: tilec.Scalar() = 3.0):
        return x * a * b

    kernel = tilec.jit(function)
    assert [kernel(X)[0] for _ in range(2)] == [6, 6]
    function.__defaults__, function.__kwdefaults__ = (5,), {"b": 7.0}
    assert [kernel(X)[0] for _ in range(2)] == [35, 35]
    assert "5.0" in kernel.emit(X, stage="tile")


def test_a_global_that_keeps_changing_is_named():
    gain = 0
    kernel = tilec.jit(lambda x: x * gain).options(interpret=True)
    with pytest.warns(RuntimeWarning, match="built 17 times for different values of `gain`"):
        for gain in range(17):
            assert kernel(X)[0] == gain


@dataclasses.dataclass(frozen=True)
class Format:
    bits: int
    note: str = dataclasses.field(default="", compare=False)


class Flags(enum.Flag):
    NONE = 0
    NEGATE = 1


class Queue:
    def __init__(self, *items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    @tilec.jit
    def is_busy(self):
        return bool(self)


EIGHT = Format(8)
BY_FORMAT = {Format(8): 1, Format(4): 2}
SPACE = types.SimpleNamespace(a=1, b=2)


@pytest.mark.parametrize(
    "test",
    [
        lambda c: c == EIGHT,
        lambda c: c != EIGHT,
        lambda c: c is EIGHT,
        lambda c: c in (None, EIGHT),
        lambda c: [c] == [EIGHT],
        lambda c: c == SPACE,
        lambda c: 1 if c else 0,
        lambda c: not c,
    ],
)
def test_objects_are_compared_and_tested_as_python_does(test):
    kernel = tilec.jit(test).options(interpret=True)
    spaces = types.SimpleNamespace(b=2, a=1), types.SimpleNamespace(a=1)
    for thing in (Format(8), EIGHT, Format(8, "other"), Format(4), Config(8), Flags.NONE, Flags.NEGATE, *spaces):
        assert kernel(thing) == test(thing), thing


def test_an_equal_object_finds_the_entry_of_a_dict():
    kernel = tilec.jit(lambda c: BY_FORMAT.get(c, 0)).options(interpret=True)
    assert [kernel(Format(bits)) for bits in (8, 4, 2)] == [1, 2, 0]


def test_the_truth_of_an_object_is_looked_at_by_every_call():
    queue = Queue()
    outside = tilec.jit(lambda: bool(queue))
    for queue.items in ([], [1], [1], []):
        assert queue.is_busy() == outside() == bool(queue.items)


def test_a_comparison_that_a_kernel_cannot_make_is_refused():
    class Anything:
        def __eq__(self, other):
            return True

    anything = Anything()
    with pytest.raises(tilec.CompileError, match="`anything` is compared by an `__eq__`"):
        tilec.jit(lambda x: x if anything == 1 else -x)(X)
    for test in (
        lambda x: x.dtype == "float32",
        lambda x: x.dtype in ("float32", "float64"),
        lambda x: x.dtype != float,
    ):
        with pytest.raises(tilec.CompileError, match="cannot compare a dtype"):
            tilec.jit(test)(X)


def test_a_build_that_fails_keeps_nothing():
    gain = "two"
    kernel = tilec.jit(lambda x: x * gain).options(interpret=True)
    with pytest.raises(tilec.CompileError):
        kernel(X)
    gain = 2
    assert kernel(X)[0] == 2


def test_each_function_that_is_passed_has_its_own_closure():
    apply = tilec.jit(lambda x, f: f(x)).options(interpret=True)
    assert [apply(X, lambda t: t * gain)[0] for gain in (2, 5)] == [2, 5]  # noqa: B023


def test_an_argument_is_still_the_global_that_it_was():
    mode = enum.Enum("Mode", "A B")

    def helper(t):
        return t

    kernel = tilec.jit(lambda m, f: (m is mode.A, f is helper)).options(interpret=True)
    assert [kernel(mode.A, helper), kernel(mode.B, tilec.exp)] == [(True, True), (False, False)]


class Layer:
    bias = 0

    def __init__(self, gain, marker=None):
        self.stages, self.marker = [Config(gain)], marker
        self.stages[0].owner, self.unread = self, {np.ones}

    @property
    def gain(self):
        return self.stages[0].owner.stages[0].gain

    def shifted(self, t):
        return t + self.bias

    @tilec.jit
    def scale(self, x):
        return self.shifted(x * self.gain) if self.marker is not SENTINEL else -x

    @tilec.jit
    def twice(self, x):
        return self.scale(x) * self.stages[0].owner.stages[0].gain

    @staticmethod
    @tilec.jit
    def static(x):
        return x * 2

    @classmethod
    @tilec.jit
    def of_class(cls, x):
        return x + cls.bias

    @tilec.jit
    @classmethod
    def of_class_inside(cls, x):
        return x + cls.bias

    held = tilec.jit(lambda x: x * 2)


def test_one_object_given_twice_is_told_from_two_that_are_equal():
    one, other = types.SimpleNamespace(gain=2), types.SimpleNamespace(gain=2)
    kernel = tilec.jit(lambda a, b: (a is b, a == b)).options(interpret=True)
    assert [kernel(one, b) for b in (one, other, one, other)] == [(True, True), (False, True)] * 2


def test_a_method_follows_its_objects_attributes():
    a, b = Layer(2), Layer(3)
    for a.stages[0].gain, b.bias in [(2, 0), (5, 0), (2, 1), (2, 0)]:
        for _ in range(3):
            assert (a.scale(X)[0], b.scale(x=X)[0], Layer.scale(b, X)[0]) == (a.gain, 3 + b.bias, 3 + b.bias)
        assert a.twice.options(interpret=True)(X)[0] == a.gain**2
    assert [Layer(2, marker).scale(X)[0] for marker in [SENTINEL, object()] * 3] == [-1, 2] * 3
    assert a.scale.emit(X, stage="tile") != b.scale.emit(X, stage="tile")


def test_objects_that_are_alike_share_a_build(monkeypatch):
    Layer(7).scale(X)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert {Layer(7).scale(X)[0] for _ in range(40)} == {7}


def test_static_and_class_methods_and_kernels_that_a_class_only_holds():
    class Child(Layer):
        pass

    for Child.bias in (0, 3, 3, 0):
        for owner in (Child, Child(1)):
            assert owner.static(X)[0] == owner.held(X)[0] == 2
            assert owner.of_class(X)[0] == owner.of_class_inside(X)[0] == 1 + Child.bias
