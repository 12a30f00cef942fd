"""To autograd, the tracers and the transforms, a kernel is an op like PyTorch's own."""

import dataclasses
import os
import subprocess
import sys

import pytest

import tilec

torch = pytest.importorskip("torch")

from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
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


PROGRAM = tilec.loads("""
@jit
def scaled(x, w, gain: Scalar() = 1.0, power=2):
    return tanh(x @ w * gain) ** power

@jit
def loss(x, w):
    return mean((x * w["scale"] - w["shifts"][1]) ** 2), argmax(x)

@jit
def step(state, x):
    state[:] = sin(state) * x
    return state * 2

@jit
def head(x, n: Scalar()):
    return view(x, [8], [0], valid_shape=[n]) * 3, x[: int(x[0])]
""")


def leaves(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator, dtype=dtype).requires_grad_() for shape in shapes]


def scaled(x, w, gain=1.0, power=2):
    return torch.tanh(x @ w * gain) ** power


def ops_in(graph):
    return [node.target for node in graph.graph.nodes if getattr(node.target, "namespace", "") == "tilec"]


def test_first_and_second_order():
    kernel, inputs = PROGRAM.scaled.options(interpret=True), leaves((3, 4), (4, 2), ())
    assert torch.autograd.gradcheck(kernel, inputs)
    assert torch.autograd.gradgradcheck(kernel, inputs)


def test_a_number_becomes_a_tensor_and_containers_get_gradients():
    x, scale, shift = leaves(5, 5, (), dtype=torch.float32)
    for _ in range(2):
        loss, place = PROGRAM.loss(x, {"scale": scale, "shifts": [None, shift]})
        expected = ((x * scale - shift) ** 2).mean()
        torch.testing.assert_close(loss, expected)
        assert place == x.argmax() and type(place) is int
        torch.testing.assert_close(*(torch.autograd.grad(y, (x, scale, shift)) for y in (loss, expected)))
    with torch.no_grad():
        assert type(PROGRAM.loss(x, {"scale": scale, "shifts": [None, shift]})[0]) is float


def test_a_written_tensor_gets_a_history():
    def run(start, x):
        state = start.clone()
        return PROGRAM.step(state[1:], x), state

    assert torch.autograd.gradcheck(run, leaves(4, 3))
    with pytest.raises(RuntimeError, match="leaf Variable"):
        PROGRAM.step(*leaves(3, 3))


def test_a_saved_tensor_that_changes_is_noticed():
    x, w = leaves((3, 4), (4, 2))
    y = PROGRAM.scaled(middle := x + 1, w)
    middle += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


TRACERS = {
    "jit.trace": lambda f, x: torch.jit.trace(Model(f), x),
    "export": lambda f, x: torch.export.export(Model(f), (x,), strict=False).module(),
    "strict export": lambda f, x: torch.export.export(Model(f), (x,), strict=True).module(),
    "make_fx": lambda f, x: make_fx(Model(f))(x),
    "make_fx with symbols": lambda f, x: make_fx(Model(f), tracing_mode="symbolic")(x),
    "make_fx before dispatch": lambda f, x: make_fx(Model(f), pre_dispatch=True)(x),
}


@pytest.mark.parametrize("name", TRACERS)
def test_a_trace_holds_one_op_cold_and_warm(name):
    kernel, x, fives = tilec.loads(SOURCE).twice, torch.ones(4), torch.full((4,), 5.0, requires_grad=True)
    for _ in range(2):
        traced = TRACERS[name](kernel, x)
        assert name == "jit.trace" or len(ops_in(traced)) == 1
        assert traced(fives)[0] == 11 and torch.autograd.grad(traced(fives).sum(), fives)[0][0] == 2
        assert kernel(x)[0] == kernel(x)[0] == 2


REFUSED = {
    "dual": (with_dual, "forward-mode"),
    "jvp": (lambda f, x: torch.func.jvp(f, (x,), (x,)), "forward-mode"),
    "symbolic_trace": (lambda f, x: torch.fx.symbolic_trace(Model(f)), "torch.fx"),
}


@pytest.mark.parametrize(("trace", "name"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_follow_a_kernel_is_refused_cold_and_warm(trace, name):
    kernel, x = tilec.loads(SOURCE).twice, torch.ones(4)
    for _ in range(2):
        with pytest.raises(tilec.ArgumentError, match=name):
            trace(kernel, x)
        assert kernel(x)[0] == kernel(x)[0] == 2


TRANSFORMS = {
    "vmap": lambda f: torch.vmap(f, (1, None)),
    "empty vmap": lambda f: lambda x, w: torch.vmap(f, (0, None))(x[:0], w),
    "gradient of each": lambda f: torch.vmap(torch.func.grad(lambda x, w: f(x, w).sum(), 1), (0, None)),
    "gradient of all": lambda f: torch.func.grad(lambda x, w: torch.vmap(f, (0, None))(x, w).sum()),
    "jacrev": lambda f: torch.func.jacrev(f, 1),
    "gradient of another": lambda f: lambda x, w: torch.func.grad(lambda t: (t * f(x, w)).sum())(w[0]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    inputs = leaves((2, 3, 4), (4, 2))
    torch.testing.assert_close(
        *(TRANSFORMS[name](f)(*inputs) for f in (PROGRAM.scaled.options(interpret=True), scaled))
    )


def test_opcheck():
    x, w, state, y = leaves((3, 4), (4, 2), 3, 3)
    (op,) = ops_in(make_fx(lambda x, w: PROGRAM.scaled(x, w, 0.5))(x.detach(), w.detach()))
    assert set(torch.library.opcheck(op, (x, w, 0.25)).values()) == {"SUCCESS"}
    (op,) = ops_in(make_fx(lambda state, y: PROGRAM.step(state, y))(state.detach(), y.detach()))
    assert op._schema.arguments[0].alias_info.is_write
    for arguments in ((state.detach(), y.detach()), (state.detach(), y)):
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_shapes_come_from_staging():
    x = torch.full((6,), 2.0)
    traced = make_fx(lambda x: PROGRAM.head(x, x.shape[0] - 1), tracing_mode="symbolic")(x)
    known, from_data = next(node for node in traced.graph.nodes if node.target in ops_in(traced)).meta["val"]
    assert known.shape[0].node.hint == 5 and from_data.shape[0].node.hint is None
    assert [len(y) for y in traced(torch.full((20,), 3.0))] == [8, 3]


@dataclasses.dataclass
class Weights:
    w: torch.Tensor
    dtype: object


@tilec.jit
def project(x, weights, activation):
    return tilec.cast(activation(x @ weights.w), weights.dtype)


def test_compile_keeps_one_graph_for_any_sizes_and_gives_gradients():
    def function(x, w, state):
        y = PROGRAM.scaled(x + 1, w, gain=0.5, power=3) + project(x, Weights(w, tilec.DT_FP64), tilec.sin)
        return y.sum() + PROGRAM.step(state, y[0]).sum() + PROGRAM.loss(w[0], {"scale": 2, "shifts": [0, 1]})[0]

    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(function, backend=counter, fullgraph=True, dynamic=True)
    for rows in (3, 5):
        inputs, outcomes = leaves((rows, 4), (4, 2)), []
        for f in (compiled, function):
            total = f(*inputs, state := torch.ones(2, dtype=torch.float64))
            outcomes.append((total, state, torch.autograd.grad(total, inputs)))
        torch.testing.assert_close(*outcomes)
    assert counter.frame_count == 1


def test_a_custom_op_is_seen():
    @torch.library.custom_op("tilec_tests::twice", mutates_args=())
    def op(x: torch.Tensor) -> torch.Tensor:
        return twice(x)

    op.register_fake(lambda x: x.new_empty(x.shape))
    x, fives = torch.ones(4), torch.full((4,), 5.0)
    for name in ("jit.trace", "export", "make_fx", "make_fx before dispatch"):
        assert TRACERS[name](op, x)(fives)[0] == 11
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


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile_takes_a_method(backend):
    torch.compiler.reset()
    model = Scaled(2)
    compiled = torch.compile(lambda x: model(twice(x + 1) + 1) + 1, backend=backend, fullgraph=True)
    assert [compiled(torch.ones(4, dtype=torch.bfloat16))[0] for _ in range(3)] == [11.5] * 3
    model.gain = 3
    assert compiled(torch.ones(4, dtype=torch.bfloat16))[0] == 16.5


def test_compile_if_torch_came_after_the_kernel():
    script = f"""
import sys, numpy, tilec
twice = tilec.loads({SOURCE!r}).twice
assert tilec.grad(twice, "x")(numpy.ones(2), grad_outputs=numpy.ones(2))[0] == 2
assert "torch" not in sys.modules
import torch
compiled = torch.compile(lambda x: twice(x + 1) + 1, backend="aot_eager", fullgraph=True)
assert [compiled(torch.ones(n, dtype=torch.bfloat16))[0] for n in (4, 4, 5)] == [5] * 3
files = [code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()]
assert not [file for file in files if file.startswith(("<tilec", *tilec.__path__))], files
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ, check=True, timeout=120)


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compile_tells_packed_matrices_apart(backend):
    kernel = tilec.loads("@jit\ndef k(x, w, more):\n    return x @ w.T + x @ more['w'].T").k

    class Layer(torch.nn.Module):
        def __init__(self, value):
            super().__init__()
            self.w = tilec.pack(torch.full((3, 32), value))

        def forward(self, x):
            return kernel(x * 2, self.w, {"w": self.w}).sum()

    torch.compiler.reset()
    for value in (1.0, 2.0):
        x = torch.ones(1, 32, requires_grad=True)
        (total := torch.compile(Layer(value), backend=backend, fullgraph=True)(x)).backward()
        assert total == 384 * value and (x.grad == 12 * value).all()


def test_compile_finds_a_kernel_that_a_module_holds():
    torch.compiler.reset()
    assert torch.compile(Model(twice), backend="aot_eager", fullgraph=True)(torch.ones(4))[0] == 3


def test_compile_takes_a_scalar_that_turns_symbolic():
    kernel, x = PROGRAM.scaled.options(interpret=True), torch.ones(2, 2)
    torch.compiler.reset()
    compiled = torch.compile(lambda gain: kernel(x, x, gain, power=1), backend="aot_eager", fullgraph=True)
    for gain in (0.1, 0.2, 0.3):
        torch.testing.assert_close(compiled(gain), scaled(x, x, gain, 1))


def test_an_old_release_is_named(monkeypatch):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.8.0"))
    with pytest.raises(Exception, match=r"needs PyTorch 2\.9 or later, not 2\.8\.0"):
        torch.compile(lambda x: twice(x), backend="eager")(torch.ones(1))
