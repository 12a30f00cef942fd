"""Softmax and rms_norm as a user of Halide or Numba would write them for speed."""

import halide as hl
import numba
import numpy as np

from tilec_runtime.targets import resolve_target

ROWS_PER_TASK = 16


def _over_rows(name, term, start, fold, x):
    """A Halide reduction of each row, with an accumulator for each lane of four vectors."""
    row, lane, width = hl.Var("row"), hl.Var("lane"), 4 * resolve_target(None).lanes
    columns, total = hl.RDom([(0, x.shape[1])]), hl.Func(name)
    total[row] = start
    total[row] = fold(total[row], term[columns.x, row])
    outer, inner = hl.RVar("outer"), hl.RVar("inner")
    lanes = total.update().split(columns.x, outer, inner, width).rfactor(inner, lane)
    lanes.compute_at(total, row).vectorize(lane).update().vectorize(lane)
    total.update().atomic().vectorize(inner)
    return total


def _scheduled(result, stages, x):
    """Each task takes some rows, and finishes each while it is in the cache."""
    (column, row), task, lanes = result.args(), hl.Var("task"), resolve_target(None).lanes
    result.split(row, task, row, ROWS_PER_TASK).parallel(task).vectorize(column, 2 * lanes)
    for stage in stages:
        stage.compute_at(result, row)
        if stage.dimensions() == 2:
            stage.vectorize(column, lanes)
    target = hl.get_host_target() if lanes != 8 else hl.Target("x86-64-linux-sse41-avx-avx2-fma-f16c")
    result.compile_jit(target)

    def run(out=None):
        out = np.empty_like(x) if out is None else out
        result.realize(hl.Buffer(out), target)
        return out

    return run


def halide_softmax(x, factor=1):
    column, row, source = hl.Var("column"), hl.Var("row"), hl.Func("source")
    source[column, row] = hl.Buffer(x)[column, row] * hl.f32(factor)
    e, scale, result = hl.Func("e"), hl.Func("scale"), hl.Func("result")
    peak = _over_rows("peak", source, hl.f32(-np.inf), hl.max, x)
    e[column, row] = hl.exp(source[column, row] - peak[row])
    total = _over_rows("total", e, hl.f32(0), lambda a, b: a + b, x)
    scale[row] = 1 / total[row]
    result[column, row] = e[column, row] * scale[row]
    return _scheduled(result, [peak, e, total, scale], x)


def halide_rms_norm(x, gamma):
    column, row, source = hl.Var("column"), hl.Var("row"), hl.Buffer(x)
    square, scale, result = hl.Func("square"), hl.Func("scale"), hl.Func("result")
    square[column, row] = source[column, row] * source[column, row]
    total = _over_rows("total", square, hl.f32(0), lambda a, b: a + b, x)
    scale[row] = 1 / hl.sqrt(total[row] / x.shape[1] + hl.f32(1e-6))
    result[column, row] = source[column, row] * scale[row] * hl.Buffer(gamma)[column]
    return _scheduled(result, [total, scale], x)


@numba.njit(parallel=True, fastmath=True)
def numba_softmax(x, y):
    for i in numba.prange(x.shape[0]):
        peak, total = x[i, 0], np.float32(0)
        for j in range(x.shape[1]):
            peak = max(peak, x[i, j])
        for j in range(x.shape[1]):
            y[i, j] = np.exp(x[i, j] - peak)
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] *= np.float32(1) / total
    return y


@numba.njit(parallel=True, fastmath=True)
def numba_rms_norm(x, gamma):
    y = np.empty_like(x)
    for i in numba.prange(x.shape[0]):
        total = np.float32(0)
        for j in range(x.shape[1]):
            total += x[i, j] * x[i, j]
        scale = np.float32(1 / np.sqrt(total / x.shape[1] + 1e-6))
        for j in range(x.shape[1]):
            y[i, j] = x[i, j] * scale * gamma[j]
    return y
