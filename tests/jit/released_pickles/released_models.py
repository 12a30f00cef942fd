"""The kernels that `released_pickles/` names. Each doubles its argument."""

import math

import tilec
from tilec import DT_FP32, STATIC, Scalar, Tensor, amax, cast


def helper(t):
    return t * 2


@tilec.jit
def decorated(x):
    return helper(x)


def make(gain):
    steps = [lambda t: tilec.relu(t) * gain]

    @tilec.jit
    def local(x: Tensor([STATIC, ...], DT_FP32), by: Scalar() = 1.0, depth=1):
        return local(x, by, depth - 1) if depth else cast(steps[0](x), DT_FP32) * amax(x) * by

    return local


def with_backward():
    return tilec.jit(lambda x: decorated(x) * math.sqrt(1), backward=lambda x, grad_outputs: grad_outputs * 5)


class Layer:
    def __init__(self):
        self.gain = 2

    @tilec.jit
    def scale(self, x):
        return x * self.gain
