import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def stft_golden(x, window, hop_length):
    padded = np.pad(x.astype(np.float64), [(0, 0), (window.size // 2,) * 2], "reflect")
    spectra = np.fft.rfft(sliding_window_view(padded, window.size, 1)[:, ::hop_length] * window)
    return np.stack([spectra.real, spectra.imag], -1).astype(x.dtype)


def stft_tolerance(x, window):
    """Sums that cancel keep the rounding errors of their terms."""
    return {"atol": 2 * float(np.finfo(x.dtype).eps) * window.size}


def _case(signals, length, n, hop, dtype=np.float32):
    return lambda: {
        "x": np.random.default_rng(0).standard_normal((signals, length)).astype(dtype),
        "window": np.hanning(n + 1)[:n].astype(dtype),
        "hop_length": hop,
    }


stft_cases = {
    "frames of 512": _case(2, 16000, 512, 128),
    "barely enough to reflect": _case(2, 257, 512, 128),
    "no signals": _case(0, 300, 512, 128),
    "frames of 400": _case(1, 3001, 400, 160),
    "frames apart": _case(3, 100, 6, 11),
    "fp64": _case(2, 999, 64, 16, np.float64),
}
