"""Small ONNX files for the tests, written in ONNX's text format."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def model_of(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(w), name) for name, w in weights.items())
    return model


def save(path, text, opset=17, **weights):
    onnx.save(model_of(text, opset, **weights), path)
    return path


def reference(path, *inputs):
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(str(path))
    return evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))


ENCODER = """
encoder (int64[batch, length] ids, float[batch, length] mask)
    => (float[batch, length, 64] hidden, float[batch, 64] pooled)
<int64[1] zero = {0}, int64[1] one = {1}, int64[2] heads = {2, -1}, int64[2] middle = {1, 2},
 int64[3] merged = {0, 0, -1}, float scale = {0.125}>
{
    shape = Shape(ids)
    length = Gather(shape, one)
    positions = Slice(places, zero, length, zero)
    tokens = Gather(table, ids)
    x = Add(tokens, positions)
    split = Concat<axis = 0>(shape, heads)
    q0 = MatMul(x, wq)
    q1 = Add(q0, bias)
    q2 = Reshape(q1, split)
    q3 = Transpose<perm = [0, 2, 1, 3]>(q2)
    q = Mul(q3, scale)
    k0 = MatMul(x, wk)
    k1 = Add(bias, k0)
    k2 = Reshape(k1, split)
    k = Transpose<perm = [0, 2, 3, 1]>(k2)
    v = Transpose<perm = [0, 2, 1, 3]>(k2)
    s0 = MatMul(q, k)
    spread = Unsqueeze(mask, middle)
    s = Add(s0, spread)
    p = Softmax(s)
    m0 = MatMul(p, v)
    m1 = Transpose<perm = [0, 2, 1, 3]>(m0)
    m = Reshape(m1, merged)
    hidden = LayerNormalization(m, bias)
    pooled = ReduceMean<axes = [1], keepdims = 0>(hidden)
}"""


def encoder(path):
    """A layer of attention over at most 40 of 50 tokens, with the shape arithmetic that an exporter leaves."""
    weights = {"wq": normal(64, 64) / 8, "wk": normal(64, 64, seed=1) / 8, "bias": normal(64)}
    return save(path, ENCODER, table=normal(50, 64), places=normal(40, 64), **weights)


def encoder_inputs(batch, length):
    return np.random.default_rng([batch, length]).integers(50, size=(batch, length)), normal(batch, length)
