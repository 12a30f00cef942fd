"""No build uses a stale constant: what is passed is keyed, and what is not has one value for the whole kernel."""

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


def test_a_global_keeps_its_first_value_and_a_change_is_named(monkeypatch):
    def only_for_doubles(t):
        return t * GAIN

    @tilec.jit
    def scale(x):
        return only_for_doubles(x) if x.dtype == np.float64 else x * GAIN

    assert scale.options(interpret=True)(X)[0] == 2
    monkeypatch.setitem(globals(), "GAIN", 5)
    with pytest.warns(RuntimeWarning, match=r"`GAIN` has changed since scale\(\)") as caught:
        assert scale(X.astype(np.float64))[0] == 2
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("name", ["gain", "config.inner.gain", "gains", "table['gains']", "helper", "abs"])
def test_all_that_is_read_from_outside_keeps_its_first_value(name, monkeypatch):
    gain, config, gains, table = 2, types.SimpleNamespace(inner=Config(2)), [2], {"gains": [2]}

    def helper(t):
        return t * 2

    kernel = tilec.jit(lambda x: abs(helper(x)) * gain * config.inner.gain * gains[0] * table["gains"][0])
    assert kernel.options(interpret=True)(X)[0] == 32
    gain, gains = int("2"), gains if name == "gains" else [2]  # An equal value is no change.
    match name:
        case "gain":
            gain = 5
        case "config.inner.gain":
            config.inner.gain = 5
        case "gains":
            gains[0] = 5
        case "table['gains']":
            table["gains"].insert(0, 5)
        case "helper":
            helper = lambda t: t * 5  # noqa: E731
        case "abs":
            monkeypatch.setitem(globals(), "abs", tilec.exp)
    with pytest.warns(RuntimeWarning) as caught:
        assert kernel.options(interpret=True)(X.astype(np.float64))[0] == 32
    assert [str(warning.message).split("`")[1] for warning in caught] == [name]


def test_a_build_that_fails_keeps_nothing():
    gain = "two"
    kernel = tilec.jit(lambda x: x * gain).options(interpret=True)
    with pytest.raises(tilec.CompileError):
        kernel(X)
    gain = 2
    assert kernel(X)[0] == 2


def test_each_function_that_is_passed_has_its_own_first_values():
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
