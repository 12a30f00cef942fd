"""Kernels as a user would first write them, and their inputs. Nothing here needs more than NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import ml_dtypes
import numpy as np

import tilec

BF16, F16, F64 = ml_dtypes.bfloat16, np.float16, np.float64
CHANNELS_LAST, COLUMN_MAJOR = (0, 2, 3, 1), (1, 0)
CACHE_LINE = 64


@dataclass
class Case:
    """`make` takes a `Draw` and then `sizes`, or `small_sizes`, which are ragged."""

    name: str
    family: str
    kernel: str
    make: Callable
    sizes: tuple
    small_sizes: tuple

    def load(self):
        return getattr(_program(self.family), self.kernel)

    def inputs(self, small=False):
        """New arrays with the same values at every call."""
        return [_aligned(array) for array in self.make(Draw(), *(self.small_sizes if small else self.sizes))]


@cache
def _program(family):
    return tilec.load(Path(__file__).with_name(f"{family}.tile"))


def _aligned(array):
    """A copy in the same layout that starts a cache line, so that times do not depend on the allocator's luck."""
    memory = np.empty(array.nbytes + CACHE_LINE, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % CACHE_LINE, array.strides)
    copy[...] = array
    return copy


def laid_out(array, order):
    """The same values, with the axes lying in memory in `order`, outermost first."""
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


class Draw:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def normal(self, *shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def uniform(self, low, high, *shape, dtype=np.float32):
        return self.rng.uniform(low, high, shape).astype(dtype)

    def integers(self, low, high, *shape, dtype=np.int64):
        return self.rng.integers(low, high, shape, dtype)

    def pixels(self, *shape):
        return self.integers(0, 256, *shape, dtype=np.uint8)

    def directions(self, *shape):
        x = self.normal(*shape)
        return x / np.linalg.norm(x, axis=-1, keepdims=True)


def _normal(draw, *shape, count=1, dtype=np.float32):
    return [draw.normal(*shape, dtype=dtype) for _ in range(count)]


def _shapes(draw, *shapes):
    return [draw.normal(*shape) for shape in shapes]


def _pixels(draw, *shape, count=1):
    return [draw.pixels(*shape) for _ in range(count)]


def _product(draw, *sizes):
    *batch, m, k, n = sizes
    return draw.normal(*batch, m, k), draw.normal(*batch, k, n)


def _photo(draw, h, w):
    return draw.pixels(h, w, 3), draw.uniform(100, 130, 3), draw.uniform(50, 60, 3)


def _rope(draw, heads, length, width):
    angles = draw.uniform(0, 2 * np.pi, length, width // 2)
    return draw.normal(heads, length, width), np.cos(angles), np.sin(angles)


def _bodies(draw, n):
    return draw.normal(n, 3), draw.uniform(0.5, 2, n)


def _rotations(draw, n):
    return draw.directions(n, 4), draw.normal(n, 3)


def _scene(draw, rays, spheres):
    return draw.directions(rays, 3), 5 * draw.directions(spheres, 3), draw.uniform(0.5, 2, spheres)


def _channels_last(draw, *shape):
    return [laid_out(draw.normal(*shape), CHANNELS_LAST)]


def _floors(draw, *shape):
    return *_channels_last(draw, *shape), draw.normal(shape[1])


def _table(draw, *shape):
    return [laid_out(draw.normal(*shape, dtype=F64), COLUMN_MAJOR)]


def _volumes(draw, *shape):
    return [laid_out(draw.normal(*shape), (2, 0, 1)) for _ in range(2)]


def _options(draw, n):
    return *_puts(draw, n), draw.uniform(0.1, 2, n, dtype=F64)


def _puts(draw, n):
    return [draw.uniform(50, 150, n, dtype=F64) for _ in range(2)]


def _layers(draw, h, w):
    return draw.pixels(h, w, 4), draw.pixels(h, w, 3)


def _tracks(draw, n):
    tracks = [draw.integers(-32768, 32768, n, 2, dtype=np.int16) for _ in range(2)]
    return *tracks, draw.uniform(0.3, 0.9, 2), draw.uniform(0.3, 0.9, 2)


def _keyframes(draw, m, n):
    return *_normal(draw, m, n, count=2, dtype=BF16), draw.uniform(0, 1, m, 1, dtype=BF16)


def _radiance(draw, h, w):
    return [np.exp(draw.normal(h, w, 3)).astype(F16)]


def _gradients(draw, m, n):
    return _shapes(draw, (m, n), (m, n), (n,))


def _prices(draw, paths, days):
    return [100 * np.exp(np.cumsum(0.01 * draw.normal(paths, days, dtype=F64), 1))]


def _systems(draw, m, n):
    """The diagonal dominates, so that no pivoting is needed."""
    return [draw.uniform(low, high, m, n, dtype=F64) for low, high in ((-1, 1), (3, 4), (-1, 1), (-1, 1))]


def _depthwise(draw, n, c, h, w):
    return _shapes(draw, (n, c, h, w), (c, 1, 3, 3))


def _conv(draw, n, h, w, c, filters):
    return _shapes(draw, (n, h, w, c), (3, 3, c, filters))


def _two_sets(draw, m, n, width):
    return _shapes(draw, (m, width), (n, width))


def _bags(draw, rows, width, bags, size):
    return draw.normal(rows, width), draw.integers(0, rows, bags, size)


def _sparse(draw, n, entries):
    rows, columns = np.divmod(np.sort(draw.rng.choice(n * n, entries, replace=False)), n)
    return np.searchsorted(rows, np.arange(n + 1)), columns.astype(np.int32), draw.normal(entries), draw.normal(n)


def _graph(draw, nodes, edges):
    sources, targets = np.sort(draw.integers(0, nodes, edges)), draw.integers(0, nodes, edges)
    degrees = np.maximum(np.bincount(sources, minlength=nodes), 1).astype(F64)
    return sources, targets, draw.uniform(0, 2 / nodes, nodes, dtype=F64), degrees


def _playback(draw, n, samples):
    return draw.normal(n), np.linspace(0, n - 2, samples, dtype=np.float32)


def _plane(draw, h, w):
    return np.meshgrid(np.linspace(-2, 1, w), np.linspace(-1.5, 1.5, h))


def _orbits(draw, n):
    return draw.uniform(0, 2 * np.pi, n, dtype=F64), draw.uniform(0, 0.9, n, dtype=F64)


def _counting(draw, n):
    return [np.arange(1, n + 1)]


_two, _three, _doubles = partial(_normal, count=2), partial(_normal, count=3), partial(_normal, dtype=F64)
_two_frames = partial(_pixels, count=2)

# Mostly from machine learning.
CORE = [
    Case("normalise N x 3", "short_axes", "normalise", _normal, (1048576, 3), (101, 3)),
    Case("softmax N x 10", "short_axes", "softmax", _normal, (300000, 10), (101, 10)),
    Case("u8 HWC to f32 CHW", "short_axes", "to_planes", _photo, (1080, 1920), (7, 83)),
    Case("rope interleaved", "short_axes", "rope", _rope, (16, 2048, 64), (3, 7, 38)),
    Case("n-body forces", "short_axes", "forces", _bodies, (2000,), (53,)),
    Case("channels last in place", "layouts", "floor_in_place", _floors, (16, 64, 56, 56), (2, 19, 5, 7)),
    Case("u8 saturating add", "dtypes", "saturating_add", _two_frames, (512, 1024), (5, 149)),
    Case("quantise rows", "dtypes", "quantise", _normal, (2048, 2048), (7, 149)),
    Case("black-scholes f64", "dtypes", "black_scholes", _options, (1048576,), (101,)),
    Case("column variance", "reductions", "column_variance", _normal, (8192, 512), (53, 37)),
    Case("batch norm NCHW", "reductions", "batch_norm", _normal, (32, 128, 28, 28), (3, 5, 7, 9)),
    Case("layer norm backward", "reductions", "layer_norm_backward", _gradients, (4096, 768), (19, 83)),
    Case("cumsum rows", "scans", "running_sum", _normal, (2048, 2048), (19, 83)),
    Case("moving average rows", "scans", "moving_average", _normal, (1024, 2048), (19, 37)),
    Case("separable blur", "stencils", "blur", _normal, (2160, 3840), (23, 83)),
    Case("depthwise 3x3 NCHW", "stencils", "depthwise", _depthwise, (8, 128, 58, 58), (2, 5, 9, 23)),
    Case("conv 3x3 NHWC", "stencils", "conv", _conv, (4, 30, 30, 128, 128), (2, 5, 11, 7, 19)),
    Case("fir 63 taps", "stencils", "fir", _shapes, ((2097152,), (63,)), ((211,), (63,))),
    Case("batched 4x4", "products", "product", _product, (100000, 4, 4, 4), (37, 4, 4, 4)),
    Case("batched 16x16", "products", "product", _product, (8192, 16, 16, 16), (7, 16, 16, 16)),
    Case("256 cubed", "products", "product", _product, (256, 256, 256), (19, 23, 37)),
    Case("1024 cubed", "products", "product", _product, (1024, 1024, 1024), (67, 71, 83)),
    Case("8 rows", "products", "product", _product, (8, 2048, 2048), (8, 67, 83)),
    Case("deep", "products", "product", _product, (32, 100000, 32), (7, 1009, 19)),
    Case("nearest centroid", "products", "nearest_centroid", _two_sets, (50000, 256, 32), (53, 19, 13)),
    Case("manhattan distances", "products", "manhattan", _two_sets, (600, 600, 128), (19, 23, 37)),
    Case("embedding bag", "indexing", "embedding_bag", _bags, (100000, 64, 2048, 40), (101, 37, 19, 7)),
    Case("top 50 of a vocabulary", "indexing", "top_50", _normal, (16, 50257), (3, 1009)),
    Case("argsort rows", "indexing", "argsort_rows", _normal, (256, 1000), (5, 83)),
    Case("CSR by vector", "indexing", "csr_by_vector", _sparse, (200000, 1898413), (53, 307)),
    Case("mandelbrot", "divergent", "mandelbrot", _plane, (600, 600), (5, 19)),
]

# From images, audio, geometry, finance, graphs and solvers, and attention without its dedicated program.
FIELDS = [
    Case("RGB to grey", "short_axes", "grey", _pixels, (1080, 1920, 3), (7, 83, 3)),
    Case("complex multiply", "short_axes", "complex_multiply", _two, (500009, 2), (101, 2)),
    Case("cross products f64", "short_axes", "cross", partial(_doubles, count=2), (250000, 3), (101, 3)),
    Case("quaternion rotation", "short_axes", "rotate", _rotations, (300007,), (101,)),
    Case("ray-sphere hits", "short_axes", "ray_hits", _scene, (76800, 24), (101, 7)),
    Case("transpose", "layouts", "transposed", _normal, (1500, 2100), (37, 53)),
    Case("2x2 pool channels last", "layouts", "max_pool", _channels_last, (8, 48, 90, 70), (2, 19, 6, 10)),
    Case("standardise column-major", "layouts", "standardise", _table, (50000, 30), (83, 7)),
    Case("blend permuted volumes", "layouts", "blend_volumes", _volumes, (120, 150, 100), (5, 19, 23)),
    Case("alpha blending u8", "dtypes", "alpha_blend", _layers, (720, 1280), (5, 83)),
    Case("stereo mixing i16", "dtypes", "mix_stereo", _tracks, (1323000,), (149,)),
    Case("lerp bf16", "dtypes", "lerp", _keyframes, (3000, 1000), (7, 83)),
    Case("tone mapping f16", "dtypes", "tone_map", _radiance, (720, 1280), (5, 37)),
    Case("argmax rows", "reductions", "argmax_rows", _normal, (4000, 1000), (19, 149)),
    Case("bounding box", "reductions", "bounding_box", _normal, (1000003, 3), (149, 3)),
    Case("8x8 block differences u8", "reductions", "block_differences", _two_frames, (1080, 1920), (24, 88)),
    Case("cumsum 1-D f64", "scans", "running_sum", _doubles, (2000003,), (211,)),
    Case("biquad over channels", "scans", "biquad", _normal, (48000, 24), (53, 19)),
    Case("maximum drawdown f64", "scans", "drawdown", _prices, (2000, 1260), (19, 37)),
    Case("tridiagonal solves f64", "scans", "tridiagonal", _systems, (2000, 200), (19, 23)),
    Case("Sobel u8", "stencils", "sobel", _pixels, (1080, 1920), (11, 149)),
    Case("Jacobi steps f64", "stencils", "jacobi", _doubles, (502, 502), (19, 37)),
    Case("binomial trees f64", "stencils", "binomial", _puts, (1000,), (11,)),
    Case("4x4 transform of points", "products", "transform", _two_sets, (500000, 4, 4), (101, 4, 4)),
    Case("k-means assignment 3-D", "products", "assign", _two_sets, (200000, 12, 3), (101, 12, 3)),
    Case("covariance column-major", "products", "covariance", _table, (5000, 150), (83, 19)),
    Case("attention as two products", "products", "attention", _three, (1, 8, 1024, 64), (1, 3, 37, 19)),
    Case("PageRank step f64", "indexing", "pagerank_step", _graph, (100000, 1000000), (53, 307)),
    Case("linear resampling", "indexing", "resample", _playback, (882000, 960000), (101, 149)),
    Case("Kepler by Newton f64", "divergent", "kepler", _orbits, (100000,), (53,)),
    Case("Collatz lengths", "divergent", "collatz", _counting, (50000,), (37,)),
]

CASES = {case.name: case for case in [*CORE, *FIELDS]}
