"""PyTorch cannot see into a kernel, so it must never record a call as if nothing had been computed."""

import os
import subprocess
import sys

import pytest

import tilec

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "ignore:Converting a")

SOURCE = "@jit\ndef twice(x):\n    return x * 2"
twice = tilec.loads(SOURCE).twice


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


def with_dual(function, x):
    with forward_ad.dual_level():
        return function(forward_ad.make_dual(x, x))


TRACERS = {
    "jit.trace": (lambda f, x: torch.jit.trace(Model(f), x), "torch.jit.trace"),
    "jit.trace for inference": (torch.inference_mode()(lambda f, x: torch.jit.trace(Model(f), x)), "torch.jit.trace"),
    "dual": (with_dual, "forward-mode"),
    "vmap": (lambda f, x: torch.vmap(f)(x.expand(3, 4)), "torch.func"),
    "grad": (lambda f, x: torch.func.grad(lambda t: f(t).sum())(x), "torch.func"),
    "grad of another": (lambda f, x: torch.func.grad(lambda t: (t * f(x)).sum())(x), "torch.func"),
    "jvp": (lambda f, x: torch.func.jvp(f, (x,), (x,)), "torch.func"),
    "functionalize": (lambda f, x: torch.func.functionalize(f)(x), "torch.func"),
    "export": (lambda f, x: torch.export.export(Model(f), (x,), strict=False), "torch.export"),
    "make_fx": (lambda f, x: make_fx(Model(f))(x), "make_fx"),
    "make_fx before dispatch": (lambda f, x: make_fx(Model(f), pre_dispatch=True)(x), "make_fx"),
    "symbolic_trace": (lambda f, x: torch.fx.symbolic_trace(Model(f)), "torch.fx"),
}


@pytest.mark.parametrize(("trace", "name"), TRACERS.values(), ids=TRACERS)
def test_a_tracer_is_refused_cold_and_warm(trace, name):
    kernel, x = tilec.loads(SOURCE).twice, torch.ones(4)
    for _ in range(2):
        with pytest.raises(tilec.ArgumentError, match=name):
            trace(kernel, x)
        assert kernel(x)[0] == kernel(x)[0] == 2


def test_a_custom_op_is_seen():
    @torch.library.custom_op("tilec_tests::twice", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor:
        return twice(x)

    op.register_fake(lambda x: x.new_empty(x.shape))
    x, fives = torch.ones(4), torch.full((4,), 5.0)
    for name in ("jit.trace", "make_fx", "make_fx before dispatch"):
        assert TRACERS[name][0](op, x)(fives)[0] == 11
    assert TRACERS["export"][0](op, x).module()(fives)[0] == 11
    assert torch.vmap(op)(fives.expand(3, 4))[0, 0] == 10


def test_an_autograd_function_is_seen():
    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda _, x: twice(x))
        jvp = staticmethod(lambda _, tangent: twice(tangent))

    assert with_dual(lambda t: forward_ad.unpack_dual(Twice.apply(t) + t).tangent, torch.ones(4))[0] == 3
    assert torch.jit.trace(Model(Twice.apply), torch.ones(4))(torch.full((4,), 5.0))[0] == 11


class Scaled(torch.nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.inner = gain, torch.nn.LayerNorm(4, eps=0.5)

    @tilec.jit
    def forward(self, x):
        return x * self.gain + self.inner.eps if self.training else x


def test_a_modules_forward_may_be_a_kernel():
    x, model = torch.ones(4), Scaled(2)
    assert [m(x)[0] for m in (model, model, model, Scaled(3))] + [model.eval()(x)[0]] == [2.5, 2.5, 2.5, 3.5, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_compile_breaks_its_graph_and_traces_none_of_tilec(dtype):
    torch.compiler.reset()
    kernel, model, graphs = tilec.loads(SOURCE).twice, Scaled(2), []

    def function(x):
        return model.forward(kernel(x + 1) + 1) + 1

    compiled = torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)
    assert [compiled(torch.ones(4, dtype=dtype))[0] for _ in range(3)] == [11.5] * 3
    model.gain = 3
    assert compiled(torch.ones(4, dtype=dtype))[0] == 16.5
    assert len(graphs) == 3
    files = [code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()]
    assert not [file for file in files if file.startswith(("<tilec", *tilec.__path__))]


def test_compile_breaks_its_graph_if_torch_came_after_the_kernel():
    script = f"""
import sys, tilec
twice = tilec.loads({SOURCE!r}).twice
assert "torch" not in sys.modules
import torch
compiled = torch.compile(lambda x: twice(x + 1) + 1, backend="eager")
assert [compiled(torch.ones(n, dtype=torch.bfloat16))[0] for n in (4, 4, 5)] == [5] * 3
files = [code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()]
assert all(file.endswith("torch_tracers.py") for file in files if file.startswith(tilec.__path__[0])), files
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ, check=True, timeout=120)
