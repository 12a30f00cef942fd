import numpy as np
from ml_dtypes import bfloat16
from numpy.lib.stride_tricks import sliding_window_view


def _windows(x, weight, stride, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    return sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]


def conv2d_golden(x, weight, bias, stride, padding, groups):
    windows = np.split(_windows(x.astype(np.float64), weight, stride, padding), groups, 1)
    filters = np.split(weight.astype(np.float64), groups)
    sums = np.concatenate(
        [np.tensordot(a, b, ([1, 4, 5], [1, 2, 3])) for a, b in zip(windows, filters, strict=True)], -1
    )
    return np.maximum(sums + bias.astype(np.float64), 0).transpose(0, 3, 1, 2).astype(x.dtype)


def conv2d_tolerance(x, weight):
    """Sums that cancel keep the rounding errors of their terms, and a narrow sum is rounded before its bias."""
    return {"atol": 1e-6 * np.prod(weight.shape[1:]) if x.dtype == np.float32 else 0.05}


def conv2d_flops(x, weight, stride, padding):
    return 2 * x.shape[0] * np.prod(_windows(x, weight, stride, padding).shape[2:4]) * weight.size


def _case(image, outputs, size, stride=1, groups=1, dtype=np.float32, channels_last=False):
    def arguments():
        rng = np.random.default_rng(0)
        shapes = {"x": image, "weight": (outputs, image[1] // groups, size, size), "bias": (outputs,)}
        arrays = {name: rng.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
        if channels_last:
            arrays["x"] = arrays["x"].transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)
        return arrays | {"stride": stride, "padding": size // 2, "groups": groups}

    return arguments


conv2d_cases = {
    "3x3": _case((2, 64, 28, 28), 64, 3),
    "no images": _case((0, 3, 5, 5), 4, 3),
    "stem, channels last": _case((2, 3, 45, 38), 64, 7, 2, channels_last=True),
    "depthwise": _case((2, 24, 19, 37), 24, 3, 2, 24),
    "1x1": _case((3, 37, 13, 14), 70, 1),
    "two groups": _case((2, 10, 9, 11), 34, 3, groups=2),
    "one pixel": _case((2, 5, 1, 1), 7, 3),
    "bf16": _case((2, 5, 9, 11), 19, 3, dtype=bfloat16),
}
