"""Sets each kernel of tests/everyday against its peers."""

import importlib
import sys
from functools import partial
from pathlib import Path

from harness import Race, Row

sys.path.append(str(Path(__file__).parents[1]))
from everyday.cases import CORE, FIELDS

AIM, MEAN_MUST, MEAN_AIM = 1.5, 2.3, 4
AT_THE_SPEED_OF_A_COPY = ["channels last in place", "u8 saturating add", "complex multiply", "blend permuted volumes"]
AT_THE_SPEED_OF_FMA = ["256 cubed", "1024 cubed", "conv 3x3 NHWC"]
MUSTS = {"attention as two products": 1.3} | dict.fromkeys(AT_THE_SPEED_OF_A_COPY + AT_THE_SPEED_OF_FMA, 0.95)

# By the dtype of the first input.
TOLERANCES = {"float64": 1e-10, "float16": 2e-3, "bfloat16": 1e-2}
# A last bit of difference can round a number to the next integer, or decide a near tie the other way.
ROUNDING, TIES = {"outliers": 5e-3, "largest_error": 1}, {"outliers": 1e-4}
LEEWAY = {
    **dict.fromkeys(["quantise", "grey", "mix_stereo"], ROUNDING),
    **dict.fromkeys(["nearest_centroid", "assign", "argsort_rows", "ray_hits", "mandelbrot"], TIES),
}


def _race(case):
    inputs = case.inputs()
    peers = getattr(importlib.import_module(f"peers.{case.family}"), case.kernel)(*inputs)
    tolerance = TOLERANCES.get(inputs[0].dtype.name, Race.tolerance)
    written = inputs[:1] if case.kernel.endswith("in_place") else []
    ours = partial(case.load(), *inputs)
    return Race(ours, peers, tolerance=tolerance, written=written, **LEEWAY.get(case.kernel, {}))


ROWS = [
    Row(case.name, partial(_race, case), MUSTS.get(case.name, 1.0), AIM, ("everyday", group, case.family))
    for group, cases in {"core": CORE, "fields": FIELDS}.items()
    for case in cases
]
