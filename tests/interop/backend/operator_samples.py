"""Runs PyTorch's own samples of its operators through the backend.

As a script it runs them all, and prints the counts: `python tests/interop/backend/operator_samples.py --help`.
"""

import argparse
import copy
import random
import warnings
from collections import Counter
from unittest import mock

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, SampleInput
from torch.utils._pytree import tree_leaves, tree_map_only

from tilec.graph.ir import External
from tilec.interop.torch.backend import runner
from tilec.interop.torch.backend.converters import CONVERTERS

DTYPES = ("float32", "bfloat16", "int64", "bool", "float64", "uint8", "complex64")
_LEAD_TO_THE_TABLE = """__getitem__ __rpow__ adaptive_avg_pool2d adaptive_avg_pool3d alias_copy batch_norm contiguous
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d interpolate max_pool1d max_pool3d avg_pool1d
    cross_entropy group_norm hardswish index_add layer_norm linear log_softmax masked_fill matmul max_pool2d
    fft.fft fft.ifft fft.rfft fft.irfft fft.fft2 fft.rfftn fft.irfft2 fft.hfft linalg.solve linalg.inv linalg.cholesky
    linalg.det linalg.slogdet linalg.qr conj_physical real imag reshape scaled_dot_product_attention softmax to tril"""
_NAMES = {op.__name__.partition(".")[0] for op in CONVERTERS} | set(_LEAD_TO_THE_TABLE.split())
OPERATORS = {
    ".".join(filter(None, (info.name, info.variant_test_name))): info
    for info in op_db
    if info.name.removeprefix("nn.functional.") in _NAMES
    and any(info.supports_dtype(getattr(torch, dtype), "cpu") for dtype in DTYPES)
}
_SAMPLES_IN_A_GRAPH = 8


def samples_of(info, dtype, most=None, seed=0, grad=False):
    """Without those that eager refuses, and those that draw random numbers."""
    if not info.supports_dtype(dtype, "cpu") or (grad and not (info.supports_autograd and dtype.is_floating_point)):
        return []
    torch.manual_seed(seed)
    samples = [each for each in info.sample_inputs("cpu", dtype, grad) if not each.kwargs.get("dropout_p")]
    if grad and "layer_norm" in info.name:  # The gradient for a single element is zero, and eager's is rounding noise.
        samples = [each for each in samples if each.input.numel() != 1]
    if isinstance(info, BinaryUfuncInfo) and hasattr(getattr(torch.ops.aten, info.name, None), "Scalar"):
        samples += [_with_a_number(each) for each in samples[:4] if each.args[0].numel()]
    return random.Random(seed).sample(samples, min(len(samples), most or len(samples)))


def _with_a_number(sample):
    return SampleInput(sample.input, sample.args[0].flatten()[0].item(), **sample.kwargs)


def _function(info, args, kwargs):
    """Not PyTorch's wrapper that sets a seed, which cannot be traced."""
    if isinstance(info, BinaryUfuncInfo) and not isinstance(args[0], torch.Tensor):
        packet = getattr(torch.ops.aten, info.name)
        return (
            packet.Tensor_Scalar
            if info.name == "pow"
            else packet.Scalar_mode
            if "rounding_mode" in kwargs
            else packet.Scalar
        )
    return torch.nn.functional.scaled_dot_product_attention if "attention" in info.name else info.op


def check(info, samples):
    """Raises if a result differs from eager's. Gives the table's ops that ran as ours, and those left to PyTorch."""
    ours, theirs = Counter(), Counter()

    def note(trace, refused, legalise=runner.legalise):
        graph = legalise(trace, refused)
        for traced, node in zip(trace.graph.nodes, graph.nodes, strict=True):
            if not isinstance(node.op, External) or node.op.role != traced.op.role:
                ours[traced.op.target] += 1
            elif node.op.reason:
                theirs[f"{node.op.target}: {node.op.reason}"] += 1
        return graph

    def run(functions, calls):
        return [f(first, *args, **kwargs) for f, (first, args, kwargs) in zip(functions, calls, strict=True)]

    for start in range(0, len(samples), _SAMPLES_IN_A_GRAPH):
        calls = [(each.input, each.args, each.kwargs) for each in samples[start : start + _SAMPLES_IN_A_GRAPH]]
        functions = [_function(info, args, kwargs) for _, args, kwargs in calls]
        torch._dynamo.reset()
        with mock.patch.object(runner, "legalise", note), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            both = [_outcome(f, functions, calls) for f in (torch.compile(run, backend="tilec", dynamic=False), run)]
        for call, results, expected in zip(calls, *both, strict=True):
            _compare(info, call, results, expected)
    return ours, theirs


def _outcome(run, functions, calls):
    """For each call its results, then its tensors as it left them, then their gradients."""
    calls = [copy.deepcopy(tree_map_only(torch.Tensor, _as_leaf, call)) for call in calls]
    results = run(functions, calls)
    weights = torch.Generator().manual_seed(0)
    if roots := [y for y in _floats(results) if y.requires_grad]:
        torch.autograd.backward(roots, [torch.randn(y.shape, generator=weights).to(y.dtype) for y in roots])
    return [
        [*tree_leaves(result), *_floats(call), *(x.grad for x in _floats(call) if x.grad is not None)]
        for result, call in zip(results, calls, strict=True)
    ]


def _as_leaf(x):
    return x.detach().requires_grad_(x.requires_grad)


def _compare(info, call, results, expected):
    about = f"{info.name}{tree_map_only(torch.Tensor, lambda x: list(x.shape), call)}"
    if info.name in ("sort", "topk") and not call[2].get("stable"):  # The order of ties is free.
        results, expected = results[:1], expected[:1]
    for result, wanted in zip(results, expected, strict=True):
        if "empty" in info.name:
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), about
            continue
        bounds = {}
        if isinstance(wanted, torch.Tensor) and _floats([wanted]) and wanted.numel():
            share = {2: 2e-2, 4: 2e-5, 8: 1e-10}[min(x.dtype.to_real().itemsize for x in _floats([call, wanted]))]
            bounds = {"rtol": share, "atol": share * max(1, float(wanted.detach().abs().nan_to_num(0, 0, 0).mean()))}
        torch.testing.assert_close(result, wanted, equal_nan=True, msg=lambda text: f"{about}: {text}", **bounds)


def _floats(things):
    return [x for x in tree_leaves(things) if torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=OPERATORS)
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument("--most", type=int, help="samples of one operator and dtype")
    parser.add_argument("--grad", action="store_true", help="compare the gradients too")
    options = parser.parse_args()
    ours, theirs, count, failures = Counter(), Counter(), 0, 0
    for dtype in options.dtypes:
        for name in options.operators:
            samples = samples_of(OPERATORS[name], getattr(torch, dtype), options.most, grad=options.grad)
            try:
                for total, more in zip((ours, theirs), check(OPERATORS[name], samples), strict=True):
                    total.update(more)
                count += len(samples)
            except Exception as error:
                failures += 1
                print(f"FAILED {name} {dtype}: {type(error).__name__}: {error}"[:600], flush=True)
    print(f"{count} samples of {len(options.operators)} operators agree, and {failures} sets of samples do not")
    print("never ran as ours:", *(op for op in CONVERTERS if not ours[op]))
    print("left to PyTorch:", *(f"{times:5} {what}" for what, times in theirs.most_common()), sep="\n")
    return bool(failures)


if __name__ == "__main__":
    raise SystemExit(main())
