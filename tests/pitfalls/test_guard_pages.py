"""Every argument and result borders a page that may not be touched, so one stray access ends the process."""

import numpy as np
import pytest

from snippets import assert_same, guarded, kernel, sample
from tilec.ir.signature import ungrouped
from tilec.jit.binding.arguments import classify
from tilec.tools.calls import bind, fresh_copy, tensors_of, with_arrays
from tilec.tools.check.kernel_under_test import bundled_programs, kernels_in


def test_a_copy_of_any_length_stays_inside_its_buffers(target):
    source = """
    @jit
    def k(a: Tensor(["N"]), b: Tensor(["N"]), c: Tensor(["N"]), d: Tensor(["N"])):
        return a[:], b[:], c[:], d[:]
    """
    for length in [*range(1, 66), 200_003]:
        arrays = [sample(length, dtype) for dtype in (np.float64, np.float32, np.float16, np.int8)]
        for side, threads in [("first", 1), ("last", 1), ("first", 3), ("last", 3)]:
            out = tuple(guarded(np.zeros_like(array), side) for array in arrays)
            copy = kernel(source, {"target": target.name, "threads": threads})
            copy(*(guarded(array, side) for array in arrays), out=out)
            assert [array.tobytes() for array in out] == [array.tobytes() for array in arrays]


@pytest.mark.one_target
@pytest.mark.parametrize("subject", [s for p in bundled_programs() for s in kernels_in(p)], ids=lambda s: s.name)
def test_a_bundled_kernel_stays_inside_its_arguments(subject, target, pytestconfig):
    """The usual run takes the cases that share the first one's build."""
    run, first_build = subject.kernel.options(target=target.name, threads=3), None
    for case in subject.listed_cases():
        arguments = bind(run, case.arguments())
        build = classify(run.signature, arguments).keys
        first_build = first_build or build
        if build != first_build and not pytestconfig.getoption("exhaustive"):
            continue
        plain = fresh_copy(arguments)
        expected = ungrouped(run(**plain))
        tensors = [result for result in expected if isinstance(result, np.ndarray)]
        for side in ("first", "last"):
            placed = with_arrays(fresh_copy(arguments), lambda array, _, side=side: guarded(array, side))
            out = {"out": tuple(guarded(np.zeros_like(tensor), side) for tensor in tensors)} if tensors else {}
            results = ungrouped(run(**placed, **out))
            ours, theirs = [*results, *tensors_of(placed).values()], [*expected, *tensors_of(plain).values()]
            for actual, wanted in zip(ours, theirs, strict=True):
                if np.asarray(actual).tobytes() != np.asarray(wanted).tobytes():
                    assert_same(actual, wanted, case.name)
