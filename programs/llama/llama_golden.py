import numpy as np

import tilec


def _normed(x, gain, eps):
    wide = x.astype(np.float64)
    return wide / np.sqrt((wide**2).mean(-1, keepdims=True) + eps) * gain


def _projected(x, weights):
    return x @ np.asarray(weights, np.float64).T


def _in_heads(x, weights, dim, eps, bias, gain=None):
    heads = (_projected(x, weights) + (0 if bias is None else bias)).reshape(len(x), -1, dim)
    return heads if gain is None else _normed(heads, gain, eps)


def _rotated(heads, cosines, sines, in_halves):
    parts = np.split(heads, 2, -1) if in_halves else (heads[..., 0::2], heads[..., 1::2])
    turned = (parts[0] + 1j * parts[1]) * (cosines + 1j * sines)[:, None]
    return np.stack([turned.real, turned.imag], -2 if in_halves else -1).reshape(heads.shape)


def embed_golden(tokens, start, words, frequencies, amplitude, vocabulary):
    turns = amplitude * np.exp(1j * np.outer(start + np.arange(len(tokens)), frequencies))
    return np.asarray(words, np.float32)[tokens], turns.real.astype(np.float32), turns.imag.astype(np.float32)


def attention_golden(
    x, start, cosines, sines, keys, values, eps, gain, to_queries, to_keys, to_values,
    biases=(None, None, None), head_gains=(None, None), in_halves=False, window=None,
):  # fmt: skip
    count, end, dim, h = len(x), start + len(x), keys.shape[2], _normed(x, gain, eps)
    queries, keys[:, start:end] = (
        _rotated(_in_heads(h, weights, dim, eps, bias, head_gain), cosines, sines, in_halves).swapaxes(0, 1)
        for weights, bias, head_gain in zip((to_queries, to_keys), biases, head_gains, strict=False)
    )
    values[:, start:end] = _in_heads(h, to_values, dim, eps, biases[2]).swapaxes(0, 1)
    k, v = (cache[:, :end].repeat(len(queries) // len(keys), 0).astype(np.float64) for cache in (keys, values))
    scores = queries @ k.swapaxes(1, 2) / np.sqrt(k.shape[-1])
    is_seen = np.tri(count, end, start) - np.tri(count, end, start - (window or end))
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * is_seen
    return (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1).astype(np.float32)


def feed_forward_golden(x, mixed, eps, from_heads, gain, to_gate, to_up, from_hidden):
    x += _projected(mixed, from_heads)
    h = _normed(x, gain, eps)
    gate = _projected(h, to_gate)
    x += _projected(gate / (1 + np.exp(-gate)) * _projected(h, to_up), from_hidden)


def logits_golden(x, eps, gain, words, vocabulary):
    return _projected(_normed(x, gain, eps), words).astype(np.float32)


def _normal(*shape, seed=0):
    return (np.random.default_rng([*shape, seed]).standard_normal(shape) / 4).astype(np.float32)


def _weights(outputs, inputs, seed=0):
    return tilec.pack(_normal(outputs, inputs, seed=seed))


def _attention_case(count, start):
    _, cosines, sines = embed_golden([0] * count, start, np.zeros((1, 1)), FREQUENCIES, 1, 1)
    cache = {"keys": _normal(2, 150, 8), "values": _normal(2, 150, 8, seed=1)}
    weights = {"to_queries": _weights(48, WIDTH), "to_keys": _weights(16, WIDTH), "to_values": _weights(16, WIDTH, 1)}
    return NORM | cache | weights | {"x": _normal(count, WIDTH), "start": start, "cosines": cosines, "sines": sines}


WIDTH, FREQUENCIES = 40, 100.0 ** -np.linspace(0, 1, 4)
NORM = {"x": _normal(7, WIDTH), "eps": 1e-5, "gain": 1 + _normal(WIDTH)}
PLACES = {"start": 100_000, "frequencies": FREQUENCIES, "amplitude": 1.1, "vocabulary": 7}
HIDDEN = {"to_gate": _weights(70, WIDTH), "to_up": _weights(70, WIDTH, 1), "from_hidden": _weights(WIDTH, 70)}

embed_cases = [PLACES | {"tokens": np.array([3, 0, 3]), "words": tilec.pack(_normal(7, WIDTH), bits=5)}]
KIN = {"biases": (_normal(48), _normal(16), _normal(16, seed=1)), "head_gains": (1 + _normal(8), 1 - _normal(8))}
KIN |= {"in_halves": True, "window": 33}
attention_cases = [_attention_case(*place) | kin for kin in ({}, KIN) for place in ((101, 5), (1, 140))]
feed_forward_cases = [NORM | HIDDEN | {"mixed": _normal(7, 48), "from_heads": _weights(WIDTH, 48)}]
logits_cases = [NORM | {"words": _weights(101, WIDTH), "vocabulary": 101}]
