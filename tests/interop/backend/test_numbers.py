"""Scalars, conversions and special values come out as in eager mode, also once a scalar has become an input."""

import math

import pytest

torch = pytest.importorskip("torch")
functional = torch.nn.functional

from interop.backend.compiling import compiled  # noqa: E402


def assert_same(results, expected):
    """To the bit, but for which NaN it is."""
    torch.testing.assert_close(results, expected, rtol=0, atol=0, equal_nan=True)
    for result, wanted in zip(results, expected, strict=True):
        if wanted.is_floating_point():
            assert torch.equal(result.nan_to_num().signbit(), wanted.nan_to_num().signbit()), (result, wanted)


def agree(function, *calls, **options):
    fast = compiled(function, **options)
    for call in calls:
        assert_same(fast(*call), function(*call))


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
def test_an_integer_operand_wraps(dtype):
    x = torch.tensor([10, 20, 100], dtype=dtype)
    agree(lambda x, n: [x + n, x * n, x // n, x % n, x ^ n, x < n], *((x, n) for n in (-7, 3, -5, 300, 70001)))


@pytest.mark.parametrize("function", [lambda x, n: [x.clamp(max=n)], lambda x, n: [x.masked_fill(x > 9, n)]])
@pytest.mark.parametrize("earlier", [(), (3, -5)], ids=["constant", "dynamic"])
@pytest.mark.usefixtures("_interpreted")
def test_a_bound_or_a_filler_that_overflows_raises(function, earlier):
    x, fast = torch.tensor([1, 20], dtype=torch.int8), compiled(function, strict=False)
    for n in earlier:
        assert_same(fast(x, n), function(x, n))
    with pytest.raises(RuntimeError, match="overflow"):
        fast(x, 300)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_scalar_scales_16_bit_floats_unrounded_and_is_added_rounded(dtype):
    x = torch.tensor([0.25, 0, -60000, 3], dtype=dtype)
    agree(lambda x, s: [torch.stack([x * s, x / s, x + s])], *((x, s) for s in (70000.0, 65536.0, 1e-8, 1.003)))


@pytest.mark.usefixtures("_interpreted")
def test_a_dynamic_scalar_keeps_its_alpha():
    agree(lambda x, s: [x.add(s, alpha=2), torch.sub(x, s, alpha=3)], *((torch.ones(2), s) for s in (1.0, 2.5, 4.0)))


def test_each_op_rounds_its_16_bit_result():
    def function(x):
        y = x * x
        return [torch.stack([torch.where(y.isinf(), 0, y), y / x, (x + 2048) - 2048, (x * 0.3333).floor()])]

    agree(function, [torch.tensor([300, 2, 0.5, 3], dtype=torch.float16)])


@pytest.mark.usefixtures("_interpreted")
def test_floats_wrap_on_their_way_to_narrow_integers():
    def function(x):
        return [
            x.sum(0, dtype=torch.uint8),
            x.cumsum(0, dtype=torch.int8),
            x.prod(dtype=torch.uint8),
            x.to(torch.uint8),
        ]

    agree(function, [torch.tensor([300.0, 1, -3])])


def test_zeros_keep_their_signs():
    def function(x):
        ends = [x.relu(), functional.relu6(x), x.clamp(min=0), x.clamp(-1, 0), functional.leaky_relu(x, 0.5)]
        return [
            torch.stack([x.fmod(2.5), x.fmod(-math.inf), x.fmod(0), x % 2.5, x % -2.5, x.trunc(), -x, x.abs(), *ends])
        ]

    agree(function, [torch.tensor([-0.0, 0.0, -2.5, 2.5, 1, -0.5, math.inf, math.nan])])


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_factor_of_zero_hides_what_it_does_in_eager(dtype):
    def function(ones, nans, zero):
        products = [torch.addmm(ones[0], nans, ones, alpha=zero, beta=beta) for beta in (2, 0)]
        batched = torch.baddbmm(ones[None], nans[None], ones[None], alpha=zero)
        return [*products, batched, torch.addmm(nans, ones, ones, beta=zero)]

    ones = torch.ones(3, 3, dtype=dtype)
    agree(function, *((ones, ones * math.nan, zero) for zero in (0, 2, 0, 3)), strict=False)


REFUSED = {
    "linear": lambda x: functional.linear(x.half(), x, x[0]),
    "bmm": lambda x: x[None] @ x[None].double(),
    "mv": lambda x: x @ x[0].bfloat16(),
    "convolution": lambda x: functional.conv1d(x[None].half(), x[:, :, None]),
    "index_add": lambda x: x.index_add(0, torch.arange(3), x.double()),
    "masked_fill": lambda x: x.half().masked_fill(x > 0, -1e9),
}


@pytest.mark.usefixtures("_interpreted")
@pytest.mark.parametrize("function", REFUSED.values(), ids=REFUSED)
def test_what_eager_refuses_raises(function):
    for run in (function, compiled(function, strict=False)):
        with pytest.raises(RuntimeError):
            run(torch.ones(3, 3))


def test_a_computed_size_of_one_broadcasts():
    calls = [(torch.randn(rows, 4),) for rows in (3, 2, 3)]
    agree(lambda x: x - x.chunk(2)[-1], *calls, dynamic=True)
