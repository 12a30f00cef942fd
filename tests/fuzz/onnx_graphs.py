"""Compares generated ONNX graphs of dynamic sizes with ONNX's reference evaluator, each at several sizes.

    python tests/fuzz/onnx_graphs.py COUNT [FIRST]

A graph depends on its number alone. It grows by a few nodes at a time, which stay if the reference can run them.
"""

import argparse
import os
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilec

_BUILT_EVERY = 4
_SIZES = [{"b": 2, "n": 6}, {"b": 1, "n": 1}, {"b": 3, "n": 17}, {"b": 1, "n": 4}, {"b": 5, "n": 2}]
_SHAPES = [("b", "n", 8), ("b", 8, "n", 5), ("b", 2, "n", 8), ("n", 16)]


class Graph:
    def __init__(self, chooser):
        self.chooser, self.random = chooser, np.random.default_rng(chooser.getrandbits(32))
        self.shape, self.nodes, self.weights, self.floats = chooser.choice(_SHAPES), [], [], ["x"]
        inputs = (self.random.standard_normal([each.get(n, n) for n in self.shape], np.float32) for each in _SIZES)
        self.runs = [{"x": x} for x in inputs]

    def constant(self, value, dtype=np.int64):
        self.weights.append(numpy_helper.from_array(array := np.array(value, dtype), name := f"w{len(self.weights)}"))
        for values in self.runs:
            values[name] = array
        return name

    def weight(self, *shape):
        return self.constant(self.random.standard_normal(shape) / max(shape, default=1) ** 0.5, np.float32)

    def op(self, kind, *inputs, **attributes):
        node = helper.make_node(kind, inputs, [name := f"v{len(self.nodes)}"], **attributes)
        evaluator = ReferenceEvaluator(node, opsets={"": 18})
        for values in self.runs:
            values[name] = np.asarray(evaluator.run(None, {each: values[each] for each in inputs if each})[0])
        self.nodes.append(node)
        return name

    def sizes(self, x):
        """Each is None if it differs between the runs."""
        return [
            each[0] if len(set(each)) == 1 else None for each in zip(*(run[x].shape for run in self.runs), strict=True)
        ]

    def grow(self):
        x, count = self.chooser.choice(self.floats[-3:]), len(self.nodes)
        try:
            y = self.chooser.choice(_STEPS)(self, x, self.chooser.choice)
            assert all(
                0 < run[y].size < 50_000 and 0 < run[y].ndim < 6 and abs(run[y]).max() < 1e3 for run in self.runs
            )
            self.floats.append(y)
        except Exception:
            del self.nodes[count:]

    def model(self, outputs):
        declared = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
        graph = helper.make_graph(
            self.nodes, "g", [helper.make_tensor_value_info("x", 1, self.shape)], declared, self.weights
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def _axis(g, x, pick):
    return pick(range(-len(g.sizes(x)), len(g.sizes(x))))


def _elementwise(g, x, pick):
    other = pick([pick(g.floats), g.constant(pick([0.5, -2.0, 0.125]), np.float32), g.weight(g.sizes(x)[-1] or 1)])
    y = g.op(pick(["Add", "Mul", "Sub", "Max"]), *pick([(x, other), (other, x)]))
    return pick([y, g.op(pick(["Relu", "Tanh", "Sigmoid", "Neg", "HardSwish"]), y)])


def _linear(g, x, pick):
    y = g.op("MatMul", x, g.weight(g.sizes(x)[-1], width := pick([3, 8, 24])))
    return pick([y, g.op("Add", y, g.weight(width))])


def _attention(g, x, pick):
    rank = len(g.sizes(x))
    q, k, v = (pick([x, _linear(g, x, lambda options: options[1])]) for _ in range(3))
    q = pick([q, g.op(pick(["Mul", "Div"]), q, g.constant(2.0, np.float32))])
    scores = g.op("MatMul", q, g.op("Transpose", k, perm=[*range(rank - 2), rank - 1, rank - 2]))
    g.floats += [scores] * (pick(range(5)) == 0)
    scores = pick([scores, g.op("Tanh", scores), g.op("Trilu", scores)])
    weights = g.op("Softmax", scores, axis=pick([-1, -1, -2]))
    g.floats += [weights] * (pick(range(5)) == 0)
    weights = pick([weights, g.op("Where", g.op("IsNaN", weights), g.constant(0, np.float32), weights)])
    return g.op("MatMul", weights, v)


def _size(g, x, axis):
    return g.op("Gather", g.op("Shape", x), g.constant([axis]))


def _reshape(g, x, pick):
    rank = len(g.sizes(x))
    parts, at = [_size(g, x, axis) for axis in range(rank)], pick(range(rank))
    merged = [pick([g.constant([-1]), g.op("Mul", parts[at], parts[(at + 1) % rank])])]
    split = [g.constant([2]), pick([g.constant([-1]), g.op("Div", parts[at], g.constant([2]))])]
    sizes = pick([parts[:at] + merged + parts[at + 2 :], parts[:at] + split + parts[at + 1 :]])
    return g.op("Reshape", x, g.op("Concat", *sizes, axis=0))


def _transpose(g, x, _):
    return g.op("Transpose", x, perm=g.chooser.sample(range(len(g.sizes(x))), len(g.sizes(x))))


def _slice(g, x, pick):
    axis, step = _axis(g, x, pick), pick([1, 1, 2, 3, -1, -2])
    half = g.op("Div", _size(g, x, axis), g.constant([2]))
    start, end = (
        pick([g.constant([pick([0, 1, -1, -3])]), half]),
        g.constant([pick([2**63 - 1, 3, -1]) if step > 0 else -(2**63)]),
    )
    return g.op("Slice", x, start, end, g.constant([axis]), g.constant([step]))


def _concat(g, x, pick):
    return g.op("Concat", x, pick(g.floats), axis=_axis(g, x, pick))


def _reduce(g, x, pick):
    return g.op(
        pick(["ReduceMean", "ReduceMax", "ReduceSum", "ReduceL2"]),
        x,
        g.constant([_axis(g, x, pick)]),
        keepdims=pick([0, 1]),
    )


def _positions(g, x, pick):
    one, count = g.constant(1), g.op("Squeeze", _size(g, x, -1), g.constant([0]))
    places = g.op("Cast", g.op("Range", one, g.op("Add", count, one), one), to=1)
    return g.op("Add", x, g.op("Sin", pick([places, g.op("Expand", places, g.op("Shape", x))])))


def _pad(g, x, pick):
    pads = [pick([0, 0, 1, 2]) for _ in range(2 * len(g.sizes(x)))]
    return g.op("Pad", x, g.constant(pads), mode=pick(["constant", "edge"]))


def _convolution(g, x, pick):
    _, channels, *image = g.sizes(x)
    group, size = pick([1, channels]), pick([1, 3])
    w = g.weight(channels if group > 1 else pick([4, 16]), channels // group, *[size] * len(image))
    pads = [pick([size // 2, 1]) for _ in image * 2]
    return g.op("Conv", x, w, group=group, pads=pads, strides=[pick([1, 1, 2]) for _ in image])


def _gather(g, x, pick):
    return g.op("Gather", x, g.constant(pick([0, -1, [0, -1, 0], [[0], [-1]]])), axis=_axis(g, x, pick))


def _along_axis(g, x, pick):
    axis = _axis(g, x, pick)
    return pick([g.op("CumSum", x, g.constant(axis)), g.op(pick(["Softmax", "LogSoftmax"]), x, axis=axis)])


_STEPS = [_elementwise, _linear, _attention, _reshape, _transpose] * 2
_STEPS += [_slice, _concat, _reduce, _positions, _pad, _convolution, _convolution, _gather, _along_axis]


def check(number):
    """Raises if a result is wrong. Otherwise it says how each call ended."""
    graph, verdicts = Graph(chooser := random.Random(number)), Counter()
    with warnings.catch_warnings(action="ignore"):
        for _ in range(chooser.randint(4, 16)):
            graph.grow()
    defined = [name for name in graph.floats if any(name in node.output for node in graph.nodes)]
    if not (
        outputs := list(
            dict.fromkeys(defined[-1:] + chooser.sample(defined, min(len(defined), chooser.choice([0, 2]))))
        )
    ):
        return verdicts
    interprets = {"TILEC_INTERPRET": str(int(number % _BUILT_EVERY != 0))}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, interprets):
        onnx.save(graph.model(outputs), path := Path(folder, "graph.onnx"))
        try:
            model = tilec.compile(path, (graph.runs[0]["x"],))
        except tilec.ArgumentError as error:
            return Counter({f"graphs refused: {str(error).splitlines()[-1].partition(' (in ')[0][:70]}": 1})
        for values in graph.runs:
            try:
                results = model(values["x"])
            except tilec.ArgumentError:
                verdicts["calls refused"] += 1
                continue
            for name, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
                scale = max(1, *(abs(values[each]).max() for each in defined))
                np.testing.assert_allclose(result, values[name], rtol=1e-3, atol=2e-4 * scale, strict=True)
            verdicts["calls that agree"] += 1
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    options, total = parser.parse_args(), Counter()
    for number in range(options.first, options.first + options.count):
        try:
            total += check(number)
        except Exception as error:
            print(f"graph {number}: {type(error).__name__}: {error}\n", file=sys.stderr, flush=True)
            total["FAILED"] += 1
    print("\n".join(f"{n} {what}" for what, n in total.most_common()))
    return bool(total["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
