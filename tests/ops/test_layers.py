"""The standard library's layers against PyTorch's, with their gradients, over generated shapes and settings."""

import math
import random

import pytest

import tilec
from snippets import kernel, returning

torch = pytest.importorskip("torch")

from ops.test_against_pytorch import IN_PYTORCH, drawn, trials  # noqa: E402


def _setting(rng, count, *choices):
    return rng.choice([rng.choice(choices), tuple(rng.choice(choices) for _ in range(count))])


def _image(rng, count, channels):
    sides = {1: [1, 6, 19, 70], 2: [1, 5, 8, 18], 3: [2, 3, 7]}[count]
    return (rng.choice([1, 2, 3]), channels, *(rng.choice(sides) for _ in range(count)))


def _channels(rng):
    return rng.choice([(1, 3, 18), (1, 17, 5), (1, 1, 1), (2, 3, 5), (6, 1, 1), (3, 1, 2)])


def convolution(rng):
    groups, inputs, outputs = _channels(rng)
    window = [rng.choice([1, 2, 3]) for _ in range(3)]
    shapes = {"x": _image(rng, 3, groups * inputs), "w": (groups * outputs, inputs, *window), "b": (groups * outputs,)}
    settings = f"{_setting(rng, 3, 1, 1, 2)}, {_setting(rng, 3, 0, 1, 2)}, {_setting(rng, 3, 1, 1, 2)}, {groups}"
    return f"conv3d(x, w, b, {settings})", shapes


def transposed(rng):
    count, (groups, inputs, outputs) = rng.choice([1, 2, 2, 3]), _channels(rng)
    window = [rng.choice([1, 2, 3, 4, 5][: 8 - 2 * count + 1]) for _ in range(count)]
    shapes = {"x": _image(rng, count, groups * inputs), "w": (groups * inputs, outputs, *window)}
    settings = [_setting(rng, count, *choices) for choices in ([1, 2, 2, 3], [0, 0, 1, 3], [0, 0, 1], [1, 1, 1, 2])]
    text = "conv_transpose{}d(x{}, w, b, {}, {}, {}, {groups}, {})"
    return text.format(count, rng.choice(["", "", "[0]"]), *settings, groups=groups), shapes | {
        "b": (groups * outputs,)
    }


def pooling(rng):
    count = rng.choice([1, 2, 3])
    window = f"{_setting(rng, count, 1, 2, 3)}, {_setting(rng, count, 1, 2, 3)}, {_setting(rng, count, 0, 1)}"
    window += f", ceil_mode={rng.random() < 0.5}"
    sizes, indices = _setting(rng, count, 1, 2, 3, 7), f"return_indices={rng.random() < 0.7}"
    texts = [
        f"max_pool{count}d(x, {window}, dilation={_setting(rng, count, 1, 1, 2)}, {indices})",
        f"avg_pool{count}d(x, {window}, count_include_pad={rng.random() < 0.5})",
        f"adaptive_avg_pool{count}d(x, {sizes})",
        f"adaptive_max_pool{count}d(x, {sizes}, {indices})",
    ]
    return rng.choice(texts), {"x": _image(rng, count, rng.choice([1, 3, 20]))}


def norm(rng):
    groups, size = rng.choice([(1, 5), (3, 2), (4, 17), (6, 1)])
    shapes = {"x": _image(rng, rng.choice([1, 2, 3]), groups * size)[: rng.choice([2, 5, 5, 5])]}
    text = f"group_norm(x, {groups}, {rng.choice(['w, b', 'w, b', 'w', 'None'])}, eps=0.1)"
    return text, shapes | dict.fromkeys("wb", (groups * size,))


def resampling(rng):
    count = rng.choice([1, 2, 2, 3])
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][count - 1]
    mode = rng.choice(["nearest", "nearest-exact", "area", *smooth, *smooth])
    size = rng.choice([f"{_setting(rng, count, 1, 4, 9, 23)}", f"None, {_setting(rng, count, 2, 0.5, 1.5, 1.7, 3)}"])
    corners = rng.choice([True, False, None]) if mode in smooth else None
    return f"interpolate(x, {size}, mode={mode!r}, align_corners={corners})", {
        "x": _image(rng, count, rng.choice([1, 18]))
    }


def recurrent(rng):
    name, gates = rng.choice([("lstm", 4), ("gru", 3)])
    layers, directions, has_biases, batch_first = (
        rng.choice([1, 1, 2]),
        rng.choice([1, 1, 2]),
        *rng.choices([0, 1], k=2),
    )
    length, batch, features, hidden = (rng.choice(each) for each in ([1, 5], [1, 3, 7], [2, 19], [1, 6, 40]))
    shapes = {"x": (batch, length, features) if batch_first else (length, batch, features)}
    shapes |= dict.fromkeys("hc"[: gates - 2], (layers * directions, batch, hidden))
    weights = {}
    for at in range(layers * directions):
        weights[f"wi{at}"] = (gates * hidden, features if at < directions else directions * hidden)
        weights[f"wh{at}"] = (gates * hidden, hidden)
        weights |= dict.fromkeys([f"bi{at}", f"bh{at}"] * has_biases, (gates * hidden,))
    params = ", ".join(f"{weight} / 8" for weight in weights)
    if layers == directions == 1 and rng.random() < 0.4:
        step = "x[:, 0]" if batch_first else "x[0]"
        return f"{name}_cell({step}, {'(h[0], c[0])' if gates == 4 else 'h[0]'}, {params})", shapes | weights
    flags = f"{bool(has_biases)}, {layers}, 0.0, False, {directions == 2}, {bool(batch_first)}"
    return f"{name}(x, {'(h, c)' if gates == 4 else 'h'}, [{params}], {flags})", shapes | weights


FAMILIES = [convolution, transposed, pooling, norm, resampling, recurrent]


def _listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def _case(family, seed):
    """The first that PyTorch accepts, with its results in fp64."""
    rng = random.Random(seed)
    dtype = rng.choice([torch.float32, torch.float32, torch.float64])
    while True:
        text, shapes = family(rng)
        arguments = {name: drawn(rng, shape, dtype) for name, shape in shapes.items()}
        exact = {name: t.double().clone().requires_grad_() for name, t in arguments.items()}
        try:
            expected = _listed(eval(text, IN_PYTORCH, exact))
        except (RuntimeError, ValueError):
            continue
        # PyTorch gives a window that holds no element an index outside it.
        if all(t.numel() and t.isfinite().all() for t in expected):
            return text, arguments, exact, expected


def _assert_close(results, expected, what):
    for result, wanted in zip(_listed(results), expected, strict=True):
        assert result.shape == wanted.shape, what
        tolerance = {torch.float32: 3e-5, torch.float64: 1e-11}.get(result.dtype, 0)
        error = (result - wanted).abs().nan_to_num(0).max()
        assert error <= tolerance * max(1, wanted.nan_to_num(0, 0, 0).abs().max()), what
        assert torch.equal(result.isnan(), wanted.isnan()), what


def _kernel(text, arguments, backend):
    return kernel(returning(", ".join(arguments), [text]).replace(f"({text},)", text), backend)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", FAMILIES)
@trials(12, 1, 40)
def test_results(family, seed, backend):
    text, arguments, _, expected = _case(family, seed)
    _assert_close(_kernel(text, arguments, backend)(**arguments), expected, f"{text} of {arguments['x'].shape}")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", FAMILIES)
@trials(4, 0, 10)
def test_gradients(family, seed, backend):
    text, arguments, exact, (expected, *_) = _case(family, 100 + seed)
    first = f"{text}[0]" if len(_listed(eval(text, IN_PYTORCH, exact))) > 1 else text
    weights = drawn(random.Random(seed), expected.shape, arguments["x"].dtype)
    wanted = torch.autograd.grad(expected, list(exact.values()), weights.double(), materialize_grads=True)
    gradient = tilec.grad(_kernel(first, arguments, backend), wrt=list(arguments))
    _assert_close(gradient(*arguments.values(), weights), wanted, f"{text} of {arguments['x'].shape}")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", [convolution, transposed, pooling])
@trials(8, 0, 10)
def test_a_nan_reaches_only_what_it_should(family, seed, backend):
    text, arguments, exact, _ = _case(family, 200 + seed)
    for x in (arguments["x"].data, exact["x"].data):
        x[(0, 0, *(size // 2 for size in x.shape[2:]))] = math.nan
    _assert_close(_kernel(text, arguments, backend)(**arguments), _listed(eval(text, IN_PYTORCH, exact)), text)
