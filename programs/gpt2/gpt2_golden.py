import numpy as np


def _normed(x, gain, bias, eps):
    wide = x.astype(np.float64)
    return (wide - wide.mean(-1, keepdims=True)) / np.sqrt(wide.var(-1, keepdims=True) + eps) * gain + bias


def _projected(x, weights, scales):
    return x @ np.asarray(weights, np.float64).T * (1 if scales is None else scales)


def quantise_golden(weights):
    scales = np.abs(weights).max(-1) / np.float32(127)
    return np.nan_to_num(np.rint(weights / scales[:, None])).astype(np.int8), scales


def embed_golden(tokens, start, words, places):
    return np.asarray(words)[tokens] + places[start : start + len(tokens)]


def attention_golden(
    x, start, keys, values, eps, gain, bias, qkv_weights, qkv_scales, qkv_bias, out_weights, out_scales, out_bias
):
    count, end = len(x), start + len(x)
    qkv = _projected(_normed(x, gain, bias, eps), qkv_weights, qkv_scales) + qkv_bias
    q, keys[:, start:end], values[:, start:end] = qkv.reshape(count, 3, len(keys), -1).transpose(1, 2, 0, 3)
    scores = q @ keys[:, :end].swapaxes(1, 2) / np.sqrt(q.shape[-1])
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * np.tri(count, end, start)
    mixed = (weights / weights.sum(-1, keepdims=True) @ values[:, :end]).swapaxes(0, 1).reshape(x.shape)
    x += _projected(mixed, out_weights, out_scales) + out_bias


def mlp_golden(x, eps, gain, bias, up_weights, up_scales, up_bias, down_weights, down_scales, down_bias):
    t = _projected(_normed(x, gain, bias, eps), up_weights, up_scales) + up_bias
    hidden = 0.5 * t * (1 + np.tanh(np.sqrt(2 / np.pi) * (t + 0.044715 * t**3)))
    x += _projected(hidden, down_weights, down_scales) + down_bias


def logits_golden(x, eps, gain, bias, words, scales):
    return _projected(_normed(x, gain, bias, eps), words, scales).astype(np.float32)


def _normal(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / 4).astype(np.float32)


def _layer(name, outputs, inputs):
    return {f"{name}_weights": _normal(outputs, inputs), f"{name}_scales": None, f"{name}_bias": _normal(outputs)}


WIDTH = 24
NORM = {"x": _normal(70, WIDTH), "eps": 1e-5, "gain": 1 + _normal(WIDTH), "bias": _normal(WIDTH)}
CACHE = {"start": 5, "keys": _normal(3, 90, 8), "values": 2 * _normal(3, 90, 8)}

quantise_cases = [{"weights": _normal(19, 37) * (np.arange(19, dtype=np.float32)[:, None] > 0)}]
embed_cases = [{"tokens": np.array([3, 0, 3]), "start": 2, "words": _normal(7, WIDTH), "places": _normal(5, WIDTH)}]
attention_cases = [NORM | CACHE | _layer("qkv", 3 * WIDTH, WIDTH) | _layer("out", WIDTH, WIDTH)]
mlp_cases = [NORM | _layer("up", 4 * WIDTH, WIDTH) | _layer("down", WIDTH, 4 * WIDTH)]
logits_cases = [NORM | {"words": _normal(101, WIDTH), "scales": None}]
