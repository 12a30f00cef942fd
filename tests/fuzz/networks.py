"""Random chains of layers, compiled, against the interpreter: convolutions, pooling, matrices and elementwise tails."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

import tilec
from fuzz.inputs import Guarded
from fuzz.trial import CALLS, THREADS, bits, building, mechanisms_in

_TAILS = ["relu({})", "clip({}, 0, 6)", "{} * 0.5 + 1", "tanh({})", "abs({}) - 1", "silu({})", "gelu({})"]
_CHANNELS = [1, 3, 8, 16, 17, 24, 32, 40, 64, 70]
_TOLERANCE = 2e-5  # of the largest result


@dataclass
class Network:
    """The kernel `k(x, *weights)`. No side of its image may be under `least_side`."""

    axes: int
    inputs: int
    seed: int
    lines: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    packed: set = field(default_factory=set)
    least_side: int = 1

    @property
    def is_static(self):
        """Whether the sizes of the weights are compiled in, even for a small call."""
        return self.seed % 4 > 0

    @property
    def has_static_image(self):
        """Whether the image's sizes are compiled in too, as a whole model's are."""
        return self.seed % 4 > 1

    def image_shape(self, call):
        rng = np.random.default_rng([self.seed, 0 if self.has_static_image else call])
        sides = rng.integers(1, {1: 200, 2: 34, 3: 8}[self.axes], self.axes) + self.least_side - 1
        return [int(rng.integers(1, 4)), self.inputs, *sides.tolist()]

    @property
    def source(self):
        declared = (f"w{k}" + f": Tensor({list(shape)})" * self.is_static for k, shape in enumerate(self.weights))
        names = ", ".join(["x" + f": Tensor({self.image_shape(0)})" * self.has_static_image, *declared])
        return "\n    ".join([f"@jit\ndef k({names}):", "y = x", *self.lines, "return y\n"])


class _Layers:
    """Each layer appends a line that rebinds `y`."""

    def __init__(self, rng, may_pack):
        self.rng, self.may_pack, self.channels, self.reduction = rng, may_pack, rng.choice(_CHANNELS), 1
        self.network = Network(rng.choice([2] * 8 + [1, 3]), self.channels, rng.randrange(1 << 30))

    def weight(self, *shape):
        self.network.weights.append(shape)
        return f"w{len(self.network.weights) - 1}"

    def bias(self, size):
        return self.weight(size) if self.rng.random() < 0.7 else "None"

    def finished(self, text):
        return self.rng.choice(_TAILS).format(f"({text})") if self.rng.random() < 0.7 else text

    def window(self, size, stride, padding):
        self.network.least_side += max(0, size - 1 - 2 * padding) * self.reduction
        self.reduction *= stride

    def convolution(self, outputs, size, groups=1, keeps_size=False):
        rng, axes = self.rng, self.network.axes
        stride, dilation = (1 if keeps_size or rng.random() < 0.8 else 2 for _ in range(2))
        padding = size // 2 if keeps_size or rng.random() < 0.7 else rng.choice([0, 1, 2])
        self.window((size - 1) * dilation + 1, stride, padding)
        w, self.channels = self.weight(outputs, self.channels // groups, *[size] * axes), outputs
        return self.finished(f"conv{axes}d(y, {w}, {self.bias(outputs)}, {stride}, {padding}, {dilation}, {groups})")

    def dense(self):
        return [f"y = {self.convolution(self.rng.choice(_CHANNELS), self.rng.choice([1, 2, 3, 3, 3, 3]))}"]

    def wide(self):
        """Wide enough that Winograd's algorithm may be cheaper."""
        sizes = self.rng.choices([33, 48, 64, 70], k=2)
        return [f"y = {self.convolution(sizes[0], 1)}", f"y = {self.convolution(sizes[1], 3, keeps_size=True)}"]

    def depthwise(self):
        size = self.rng.choice([3, 3, 5, 7] if self.network.axes < 3 else [3])
        return [f"y = {self.convolution(self.channels, size, self.channels)}"]

    def grouped(self):
        size, groups = self.rng.choice([2, 2, 3, 4, 4, 8, 16]), self.rng.choice([2, 3, 4, 9])
        widened = f"y = {self.convolution(size * groups, 1)}"
        return [widened, f"y = {self.convolution(size * groups, self.rng.choice([2, 3, 3]), groups)}"]

    def gated(self):
        """Squeeze and excitation: a layer's result is both reduced and read again."""
        layer = self.rng.choice([self.dense, self.depthwise, self.grouped, self.grouped])()
        pooled = f"{self.rng.choice(['mean', 'amax'])}(y, {list(range(2, self.network.axes + 2))}, keepdim=True)"
        return [*layer, f"y = y * sigmoid({pooled})"]

    def residual(self):
        outer, inner = self.channels, self.rng.choice(_CHANNELS)
        if self.rng.random() < 0.4:
            return [f"y = {self.finished('y + ' + self.convolution(outer, 3, keeps_size=True))}"]
        steps = [(inner, 1, 1), (inner, 3, inner), (outer, 1, 1)]
        return ["skip = y", *(f"y = {self.convolution(*step, keeps_size=True)}" for step in steps), "y = y + skip"]

    def transposed(self):
        rng, axes, outputs = self.rng, self.network.axes, self.rng.choice(_CHANNELS)
        size = rng.choice([2, 3, 4])
        w, self.channels = self.weight(self.channels, outputs, *[size] * axes), outputs
        stride = rng.choice([1, 2, 2])
        settings = f"{stride}, {rng.choice([0, (size - 1) // 2])}, output_padding={rng.randrange(stride)}"
        return [f"y = {self.finished(f'conv_transpose{axes}d(y, {w}, {self.bias(outputs)}, {settings})')}"]

    def pooling(self):
        size, stride, padding = self.rng.choice([(2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 1, 0)])
        self.window(size, stride, padding)
        return [f"y = {self.rng.choice(['max', 'avg'])}_pool{self.network.axes}d(y, {size}, {stride}, {padding})"]

    def padding(self):
        """Of any axis but the channels."""
        widths = self.rng.choices([0, 0, 1, 2], k=2 * self.network.axes + 2)
        return [*self.dense(), f"y = pad(y, {[*widths[2:], 0, 0, *widths[:2]]})", *self.depthwise()]

    def matrices(self):
        lines = ["y = transpose(y, 1, -1)"]
        for outputs in self.rng.choices(_CHANNELS, k=self.rng.choice([1, 2])):
            w, self.channels = self.weight(outputs, self.channels), outputs
            if self.may_pack and self.rng.random() < 0.5:
                self.network.packed.add(len(self.network.weights) - 1)
            lines.append(f"y = {self.finished(f'y @ {w}.T + {self.weight(outputs)}')}")
        return [*lines, "y = transpose(y, 1, -1)"]


def generate_network(rng, grad=False):
    layers = _Layers(rng, may_pack=not grad)
    kinds = [layers.dense, layers.wide, layers.depthwise, layers.grouped, layers.residual, layers.matrices]
    for kind in rng.sample(
        [*kinds, layers.transposed, layers.pooling, layers.padding, layers.gated], 1 if grad else rng.choice([1, 1, 2])
    ):
        layers.network.lines += kind()
    return layers.network


def _arguments(network, number, grad):
    """Layouts are compiled in, so all calls share them. So they do the sizes of the weights."""
    layout, rng = np.random.default_rng(network.seed), np.random.default_rng([network.seed, number])
    shapes = [network.image_shape(number), *network.weights]
    channels_last = layout.random() < 0.6
    for at, shape in enumerate(shapes):
        values = np.float32(rng.standard_normal(shape) / math.sqrt(math.prod(shape[1:]) if at else 1))
        if not (at or grad) and rng.random() < 0.3:
            values.flat[rng.integers(values.size, size=2)] = rng.choice([np.nan, np.inf, 0])
        moved = channels_last and values.ndim > 2 and (not at or layout.random() < 0.5)
        stored = np.moveaxis(values, 1, -1) if moved else values
        stored = Guarded(stored, layout, scattered=False).array if layout.random() < 0.2 else stored.copy()
        array = np.moveaxis(stored, -1, 1) if moved else stored
        yield tilec.pack(array) if at - 1 in network.packed else array


def _assert_close(actual, expected):
    assert actual.shape == expected.shape
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=_TOLERANCE * largest)


def check_network(network, build, grad=False):
    """Raises if anything is wrong. Otherwise counts the calls, and the mechanisms that were used."""
    with building(build, has_parallel_loops=False) as notes, np.errstate(all="ignore"):
        forward = tilec.loads(network.source).k
        kernel = tilec.grad(forward, wrt=list(forward.signature.parameters)) if grad else forward
        for number in range(CALLS):
            arguments = list(_arguments(network, number, grad))
            arguments += [np.cos(forward.options(interpret=True)(*arguments))] if grad else []
            try:
                expected = kernel.options(interpret=True)(*arguments)
                outcomes = [kernel.options(target=build.target, threads=count)(*arguments) for count in THREADS]
                for wanted, *results in zip(*(each if grad else [each] for each in (expected, *outcomes)), strict=True):
                    assert len(set(map(bits, results))) == 1, "the bits depend on the threads"
                    _assert_close(results[0], wanted)
            except Exception as error:
                shapes = [(each.shape, getattr(each, "strides", "packed")) for each in arguments]
                error.add_note(f"{build}, call {number}: {shapes}\n{network.source}")
                raise
    return Counter({"calls equal": CALLS}) + mechanisms_in(notes)
