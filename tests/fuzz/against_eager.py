"""Compares generated PyTorch programs, under `torch.compile(backend="tilec")`, with eager mode.

    python tests/fuzz/against_eager.py COUNT [FIRST]

A program and its calls depend on its number alone, so `against_eager.py 1 NUMBER` tries that one again.
"""

import argparse
import contextlib
import gc
import logging
import os
import random
import sys
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz.torch_programs import generate

_BUILT_EVERY = 10  # The others' kernels are interpreted, which tests the backend as well, in a third of the time.
_ERRORS = (RuntimeError, IndexError, ValueError, TypeError)


def check(number):
    """Raises if the backend is at fault. Otherwise it says how each call ended."""
    program = generate(random.Random(number))
    expected = _outcomes(program, program.function())
    options = {"freeze": program.freezes}
    with mock.patch.dict(os.environ, {} if number % _BUILT_EVERY == 0 else {"TILEC_INTERPRET": "1"}):
        outcomes = _outcomes(program, _compiled(program, backend="tilec", options=options))
    verdicts = Counter()
    for index, (outcome, wanted) in enumerate(zip(outcomes, expected, strict=True)):
        try:
            _compare(outcome, wanted, program)
        except AssertionError as error:
            if not _differs_with_no_backend(program, index, wanted):
                raise AssertionError(f"{program.source}{_described(program, index)}\n{error}") from None
            print(f"program {number}, call {index}: `aot_eager` differs from eager too", file=sys.stderr)
            verdicts["calls that PyTorch's own tracing gets wrong"] += 1
        else:
            verdicts["calls that both refuse" if isinstance(wanted, Exception) else "calls that agree"] += 1
    return verdicts


def _compiled(program, **keywords):
    torch._dynamo.reset()
    return torch.compile(program.function(), dynamic=program.dynamic, **keywords)


def _differs_with_no_backend(program, index, wanted):
    """`aot_eager` traces as our backend does, and then runs eager's own ops."""
    with contextlib.suppress(AssertionError):
        _compare(_outcomes(program, _compiled(program, backend="aot_eager"))[index], wanted, program)
        return False
    return True


def _described(program, index):
    settings = {name: value for name, value in vars(program).items() if name not in ("source", "calls")}
    return "\n".join([str(settings), *(f"call {k}: {call}" for k, call in enumerate(program.calls[: index + 1]))])


def _outcomes(program, function):
    model, outcomes = program.model(), []
    for call in program.calls:
        _change(model, call.change, program.model(call.seed))
        try:
            with torch.set_grad_enabled(program.has_gradients), warnings.catch_warnings(action="ignore"):
                outcomes.append(_outcome(function, *program.arguments(call, model), model))
        except Exception as error:
            outcomes.append(error)
    return outcomes


@torch.no_grad()
def _change(model, how, other):
    match how:
        case "in place":
            model.weight.copy_(other.weight)
        case "through data":
            model.weight.data.copy_(other.weight)
        case "new data":
            model.weight.data = other.weight.data
        case "new parameter":
            model.weight = other.weight
        case "state dict":
            model.load_state_dict(other.state_dict())


def _outcome(function, arguments, buffers, leaves, model):
    results = function(*arguments)
    outcome = {f"result {k}": x.detach().clone() for k, x in enumerate(results)}
    outcome |= {f"the buffer of {name}": x.detach().clone() for name, x in zip("xy", buffers, strict=True)}
    if roots := [x for x in (*results, *buffers) if x.requires_grad]:
        weights = [(torch.arange(x.numel()).view(x.shape) % 3 - 1).to(x.dtype) for x in roots]
        sources = [x for x in (*leaves, *model.parameters()) if x.requires_grad]
        gradients = torch.autograd.grad(roots, sources, weights, materialize_grads=True)
        outcome |= {f"gradient {k}": x.detach() for k, x in enumerate(gradients)}
    return outcome


def _compare(outcome, wanted, program):
    if isinstance(wanted, Exception):
        assert isinstance(outcome, _ERRORS), f"eager raises {wanted!r}, but this does not"
        return
    assert not isinstance(outcome, Exception), f"eager gives a result, but this raises {outcome!r}"
    assert outcome.keys() == wanted.keys()
    has_halves = any(half in f"{program}" for half in ("float16", "bfloat16"))
    for name, right in wanted.items():
        bounds, is_gradient = {}, name.startswith("gradient")
        if right.is_floating_point() and right.numel():
            if is_gradient and not right.isfinite().all():
                continue  # Whether an overflow ends as NaN depends on the order of the sums.
            share = 2e-2 if right.itemsize == 2 or (is_gradient and has_halves) else 1e-5
            largest = float(right.nan_to_num(0, 0, 0).abs().max())
            bounds = {"rtol": share, "atol": share * (max(largest, 1) if is_gradient else min(largest, 1))}
        torch.testing.assert_close(outcome[name], right, equal_nan=True, msg=lambda text: f"{name}: {text}", **bounds)  # noqa: B023


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("first", type=int, nargs="?", default=0)
    options, total = parser.parse_args(), Counter()
    torch.set_num_threads(1)
    logging.disable(logging.ERROR)  # Tracing logs each error that it raises.
    gc.set_threshold(200_000)
    for done, number in enumerate(range(options.first, options.first + options.count), 1):
        try:
            total += check(number)
        except AssertionError as error:
            print(f"program {number}:\n{error}\n", file=sys.stderr, flush=True)
            total["FAILED"] += 1
        if done % 100 == 0 or done == options.count:
            print(f"{done} programs: {', '.join(f'{n} {what}' for what, n in sorted(total.items()))}", flush=True)
    return bool(total["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
