"""One text is run as a kernel and by PyTorch, on generated shapes, dtypes and layouts."""

import random
from functools import partial

import pytest

import tilec
from snippets import kernel, returning
from tilec_runtime.targets import available_targets

torch = pytest.importorskip("torch")
functional = torch.nn.functional

DTYPES = {"FP32": torch.float32, "FP64": torch.float64, "FP16": torch.float16, "BF16": torch.bfloat16}
DTYPES |= {"INT8": torch.int8, "INT16": torch.int16, "INT32": torch.int32, "INT64": torch.int64}
DTYPES |= {"UINT8": torch.uint8, "BOOL": torch.bool}
SIZES = [0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 19, 33, 40]
IN_PYTORCH = {
    **vars(torch),
    **vars(functional),
    **{f"DT_{name}": dtype for name, dtype in DTYPES.items()},
    "unfold": torch.Tensor.unfold,
    "bitcast": lambda t, dtype: t.contiguous().view(dtype),
    "cast": torch.Tensor.to,
}

# x and y are [a, b, c], v is [c], i is an int64 [a, 3] of positions along c, and p has rank 0.
LAYOUT = [
    "unfold(x, 2, 3, 1)", "unfold(x, 1, 2, 3) + 1", "unfold(unfold(x, 1, 2, 1), 2, 1, 2)",
    "sum(unfold(x, -1, 4, 2), -1)",
    "pad(x, [1, 2])", "pad(x, [0, 35, 2, 1, 1, 0], value=1)", "pad(x, [-1, 3, 2, -1]) * 2", "pad(x, [2, 1], 'reflect')",
    "pad(x, [3, 20, 1, 2], 'replicate') + 1", "pad(x, [1, 2, 2, 0], 'circular')", "pad(x, [2, 1, 1, 1], 'reflect')",
    "amax(unfold(pad(x, [1, 1], 'replicate'), 2, 3, 1), -1)", "pad(x, [1, 0])[..., :-1] + pad(y, [0, 1])[..., 1:]",
    "flip(x, [0, 2])", "flip(x, [1]) + y", "roll(x, 3, 2)", "roll(x, [-1, 50], [0, 1])", "roll(x, 7)",
    "stack([x, y])", "stack([x, y, x], -1)", "split(x, 3, 2)[-1]", "split(x, [1, x.shape[1] - 1], 1)[1]",
    "chunk(x, 3, -1)[-1]", "chunk(x, 2)[0]", "x[0].T", "x.reshape(-1, 2)", "x.permute(2, 0, 1)",
    "bitcast(x, DT_UINT8)", "bitcast(x, DT_INT16)", "bitcast(x, DT_INT32)", "bitcast(bitcast(x, DT_INT8), x.dtype)",
    "bitcast(cast(x, DT_FP32), DT_INT64)", "bitcast(bitcast(cast(x, DT_FP16), DT_INT16), DT_FP16)",
    "v[i]", "v[-1 - i]", "x[:, :, i]", "x[..., i[0]]", "x[arange(x.shape[0])[:, None], :, i]", "x[:, 0 * i, i]",
    "zeros_like(x)", "ones_like(x, dtype=DT_INT32)", "full_like(x, 1)", "arange(3, 20, 4)", "arange(9, -3, -5)",
]  # fmt: skip
FOLDS = [
    "var(x, 2)", "var(x, [0, 1], correction=0, keepdim=True)", "std(x, 1, unbiased=False)", "logsumexp(x, 1)",
    "any(x > 1, 1)", "all(x < 3, -1)", "any(x * 1.0, [0, 2])", "all(x * 1.0, 0, keepdim=True)", "sum(x, axis=1)",
    "cumprod(where(x > 1, 2, 1), 2)", "cumprod(clip(x, 0, 2), 0)", "cummax(x, 2)[0]", "cummax(x, -1)[1]",
    "cummin(x, 1)[0]", "cummin(x, 0).indices", "sort(x, 1)[0]", "sort(x, dim=-1, descending=True, stable=True)[1]",
    "searchsorted(sort(v)[0], x)", "searchsorted(sort(x)[0], y, right=True)",
    "softmax(x * 1.0, -1)", "log_softmax(x * 1.0, 1)", "gelu(x * 1.0)", "gelu(x * 1.0, approximate='tanh')", "silu(x)",
    "layer_norm(x, x.shape[-1:], v, v)", "layer_norm(x, x.shape[1:])", "rms_norm(x, x.shape[-1:], v, 1e-05)",
]  # fmt: skip
MIXED = [
    "x * (x > 0)", "x + cast(y, DT_BF16)", "x * cast(y, DT_INT16)", "x - cast(y * y, DT_UINT8)", "x * 0.5", "x / 2",
    "maximum(x, cast(v, DT_FP32))", "where(x > 0, x, cast(y, DT_FP16))", "x * p", "p + p", "p * cast(y, DT_INT8)",
    "x < cast(y, DT_FP64)", "concat([x, cast(y, DT_INT32)], 1)", "exp(x)",
    "tan(x)", "asin(x / 4)", "acos(x / 4)", "atan(x)", "atan2(x, y)", "sinh(x)", "cosh(x)", "erfc(x)", "lgamma(x)",
]  # fmt: skip
PRODUCTS = [
    "x @ v", "v @ x.mT", "einsum('abc,adc->abd', x, y)", "einsum('abc,dec->abde', x, y)", "einsum('abc,abd->dc', x, y)",
    "einsum('abc,c', x, v)", "einsum('...c,...c->...', x, y)", "einsum('abc->cb', x)",
    "einsum('abc,dbe,e->dac', x, y, v)", "einsum('i,j->ji', v, v)", "einsum('aii->ai', x @ y.mT)",
    "einsum('abc,dbc->ad', x, y)",
]  # fmt: skip
FAMILIES = {"layout": LAYOUT, "folds": FOLDS, "mixed": MIXED, "products": PRODUCTS}


def drawn(rng, shape, dtype):
    """Small whole numbers, whose sums are exact in any order. It lies in memory in one of several ways."""
    values = torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(rng.getrandbits(32))).to(dtype)
    order = rng.choice([range(len(shape)), rng.sample(range(len(shape)), len(shape))])
    if len(shape) == 4 and rng.random() < 0.4:
        order = (0, 2, 3, 1)
    laid_out = values.permute(*order).contiguous() if shape else values
    if shape and rng.random() < 0.2:
        laid_out = laid_out.repeat_interleave(2, -1)[..., ::2]
    return laid_out.permute(*map(list(order).index, range(len(shape)))) if shape else laid_out


def compare(texts, arguments, backend):
    """Of the texts that PyTorch accepts. Its narrow floats round after every step, so fp64 gives the values."""
    expected = {}
    exact = {name: t.double() if t.dtype in (torch.float16, torch.bfloat16) else t for name, t in arguments.items()}
    for text in texts:
        try:
            result = eval(text, IN_PYTORCH, arguments)
        except (RuntimeError, IndexError, ValueError, NotImplementedError):
            continue
        expected[text] = result if "cast" in text else eval(text, IN_PYTORCH, exact).to(result.dtype)
    run = partial(kernel(returning(", ".join(arguments), expected), backend), **arguments)
    for (text, wanted), result in zip(expected.items(), run() if expected else (), strict=True):
        narrow = any(t.dtype in (torch.float16, torch.bfloat16) for t in (wanted, *arguments.values()))
        tolerance = (2e-2 if narrow else 1e-12 if wanted.dtype is torch.float64 else 2e-5) * wanted.is_floating_point()
        what = f"{text} of {[(t.dtype, t.shape, t.stride()) for t in arguments.values()]}"
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), what
        assert torch.allclose(result.double(), wanted.double(), tolerance, tolerance, equal_nan=True), what
    return len(expected)


def trials(interpreted, compiled, exhaustive):
    """Parametrises `seed` and `backend`. Builds are slow, so the usual run compiles few, on targets that take turns."""
    targets = [target.name for target in available_targets()]
    cases = [pytest.param(seed, {"interpret": True}, id=f"interpreter-{seed}") for seed in range(interpreted)]
    for seed in range(exhaustive):
        marks, name = () if seed < compiled else pytest.mark.exhaustive, targets[seed % 5 % len(targets)]
        cases.append(pytest.param(seed, {"target": name}, id=f"{name}-{seed}", marks=marks))
    return pytest.mark.parametrize(("seed", "backend"), cases)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", FAMILIES)
@trials(20, 1, 30)
def test_ops(family, seed, backend):
    rng = random.Random(seed)
    a, b, c = (rng.choice(SIZES) for _ in range(3)) if seed else (5, 19, 40)
    dtype = list(DTYPES.values())[seed % len(DTYPES)]
    if family == "products" and dtype in (torch.int8, torch.bool):  # ours sum int8 in int32, and refuse bool
        dtype = torch.float32
    shapes = {"x": (a, b, c), "y": (a, b, c), "v": (c,), "p": ()}
    arguments = {name: drawn(rng, shape, dtype) for name, shape in shapes.items()}
    arguments["i"] = drawn(rng, (a, 3), torch.int64) % max(c, 1)
    assert compare(FAMILIES[family], arguments, backend)


def _layers(rng, groups):
    def setting(*choices):
        return rng.choice([rng.choice(choices), (rng.choice(choices), rng.choice(choices))])

    pool = f"{setting(2, 3)}, {rng.choice([None, setting(1, 2, 3)])}, {setting(0, 1)}, ceil_mode={rng.random() < 0.5}"
    line = f"{rng.choice([1, 2])}, {rng.choice([0, 2])}, {rng.choice([1, 2])}"
    return [
        f"relu(conv2d(x, w, b, {setting(1, 1, 2, 3)}, {setting(0, 1, 3)}, {setting(1, 1, 2)}, {groups}))",
        f"conv2d(x[0] * 2, w, padding='same', groups={groups})",
        f"conv1d(x[:, :, 0], w[:, :, 0], b, {line}, {groups})",
        f"max_pool2d(x, {pool}, dilation={setting(1, 1, 2)})",
        f"avg_pool2d(x, {pool}, count_include_pad={rng.random() < 0.5})",
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
@trials(40, 3, 120)
def test_convolution_and_pooling(seed, backend):
    rng = random.Random(seed)
    groups, inputs, outputs = rng.choice([(1, 3, 70), (1, 19, 33), (1, 1, 1), (2, 3, 17), (20, 1, 1), (3, 1, 2)])
    image = (rng.choice([0, 1, 2, 5]), groups * inputs, rng.choice([1, 7, 14, 35]), rng.choice([1, 7, 20, 67]))
    shapes = {"x": image, "w": (groups * outputs, inputs, *rng.choice([(1, 1), (3, 3), (3, 3), (2, 5)]))}
    dtype = rng.choice([torch.float32, torch.float32, torch.float64, torch.float16, torch.bfloat16])
    arguments = {name: drawn(rng, shape, dtype) for name, shape in (shapes | {"b": (groups * outputs,)}).items()}
    compare(_layers(rng, groups), arguments, backend)


def test_negative_steps(backend):
    x = torch.arange(60.0).reshape(3, 20)
    texts = ["x[::-1]", "x[:, ::-3]", "x[:, 17:2:-2]", "x[-1:0:-1, -2::-1]", "x[:, 2:9:-1]", "x[:, 99::-7]"]
    for text, result in zip(texts, kernel(returning("x", texts), backend)(x), strict=True):
        assert result.tolist() == eval(text, {"x": x.numpy()}).tolist(), text


def test_a_convolution_keeps_channels_last():
    x, w = torch.ones(2, 3, 5, 6).contiguous(memory_format=torch.channels_last), torch.ones(4, 3, 3, 3)
    (result,) = kernel(returning("x, w", ["conv2d(x, w)"]))(x, w)
    assert result.stride() == functional.conv2d(x, w).stride()


def test_the_names_that_a_star_brings_never_hide_new_builtins():
    assert {"any", "all", "check", "softmax"}.isdisjoint(tilec.__all__)
