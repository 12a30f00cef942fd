"""Runs the operator cases of the `onnx` package, with all inputs but the first as constants."""

import argparse
import collections
import functools
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import tilec
from tilec.interop.onnx.reading import code_of
from tilec.ir.dtypes import DTYPES


@functools.cache
def cases():
    """Those whose inputs and outputs are all tensors of our dtypes, by name."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    ours = set(map(code_of, DTYPES.values()))
    return {
        case.name: case
        for case in found
        if all(each.type.tensor_type.elem_type in ours for each in (*case.model.graph.input, *case.model.graph.output))
    }


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case):
    """ "agrees", "refused" or "wrong", and why."""
    (model := onnx.ModelProto()).CopyFrom(case.model)
    inputs, expected = ([as_array(value) for value in side] for side in case.data_sets[0])
    for declared, value in zip(model.graph.input[1:], inputs[1:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
    del model.graph.input[1:]
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "case.onnx"))
        try:
            results = tilec.compile(path)(*inputs[:1])
        except (tilec.ArgumentError, tilec.KernelError) as error:
            return "refused", " ".join(str(error).splitlines()[-1:])
    for result, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        if (result.dtype, result.shape) != (wanted.dtype, wanted.shape):
            return "wrong", f"{result.dtype} {result.shape} for {wanted.dtype} {wanted.shape}"
        if wanted.dtype.kind in "iub":
            agrees = (result == wanted).all()
        else:  # A 16-bit float may be off by two of its steps.
            rtol = max(case.rtol, {"bfloat16": 2**-6, "float16": 2**-9}.get(wanted.dtype.name, 0))
            # The zeros of a transform are differences of its largest terms, and the cases have them from fp64.
            atol = np.finfo(wanted.dtype).eps * abs(wanted).max() if "dft" in case.name else case.atol
            agrees = np.allclose(result.astype(np.float64), wanted.astype(np.float64), rtol, atol, equal_nan=True)
        if not agrees:
            return (
                "wrong",
                f"the largest error is {np.nanmax(abs(result.astype(np.float64) - wanted.astype(np.float64))):.3g}",
            )
    return "agrees", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--part", default="0/1", help="as in 1/2, to share them between processes")
    options, counts = parser.parse_args(), collections.Counter()
    first, step = map(int, options.part.split("/"))
    for name in [name for name in cases() if any(re.search(each, name) for each in options.patterns)][first::step]:
        try:
            verdict, reason = outcome(cases()[name])
        except Exception as error:
            verdict, reason = "crashed", repr(error)
        counts[verdict] += 1
        if verdict != "agrees":
            print(verdict, name, reason.strip(), flush=True)
    print(", ".join(f"{count} {verdict} ({count / counts.total():.1%})" for verdict, count in counts.most_common()))
    raise SystemExit(bool(counts["wrong"] or counts["crashed"]))


if __name__ == "__main__":
    main()
