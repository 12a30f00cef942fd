import platform
import re
import subprocess

import numpy as np
import pytest

import tilec
from snippets import assert_same, kernel, sample
from tilec.codegen.text import comment, string
from tilec_runtime.build import toolchain

NAMES = """double restrict expf NAN I y1 行数 tc team worker task scratch slot column row column_tail vf32 vf32_add
int64_t TC_LANES _Bool __LINE__ linux errno x_stride0 k_kernel k_worker1 result own_scratch f32_add load_f16 M_PI
INFINITY tc_min free u884cu6570 running_sum""".split()  # noqa: SIM905


@pytest.mark.one_target(turn=0)
def test_no_name_collides_with_c_or_with_ours(target):
    tensors, scalars = NAMES[::2], NAMES[1::2]
    lines = [f"@jit\ndef k(x, {', '.join(f'{name}: Scalar()' for name in scalars)}):", "last = x"]
    for tensor, scalar in zip(tensors, scalars, strict=False):
        lines += [f"{tensor} = last - amax(last, 1, keepdim=True) + {scalar}", f"last = {tensor}"]
    source = "\n    ".join([*lines, "return last"])
    arguments = sample((3, 37)), *map(float, range(len(scalars)))
    assert_same(kernel(source, {"target": target.name})(*arguments), kernel(source)(*arguments))


def test_source_text_stays_text():
    source = '@jit\ndef k(x):\n    assert x[0] > 0, "*/ ??/ \\\\ \\" %s \\n 界" # */ #error x ??/ \\\n    return x\n'
    with pytest.raises(tilec.KernelError, match=re.escape('*/ ??/ \\ " %s \n 界')):
        kernel(source, {})(np.zeros(2, np.float32))
    assert comment("a */ b /*/ c").count("*/") == 1
    assert string('"\\?\n') == r'"\042\134\077\012"'


def test_the_c_has_the_authors_names_and_lines():
    text = tilec.load("layer_norm").layer_norm.emit(*(np.ones(shape, np.float32) for shape in ((2, 3), 3, 3)))
    assert "centred = " in text
    assert "variance = mean(centred * centred, -1, keepdim=True) */" in text


def test_hot_loops_hold_vector_instructions(target):
    if target.lanes == 1:
        pytest.skip("the scalar target has no vectors")
    text = tilec.load("softmax").softmax.options(target=target.name).emit(np.ones((2, 3), np.float32))
    library = toolchain.build(text + "void *entry = softmax_kernel;", target)
    listing = subprocess.run(["objdump", "-d", "--no-show-raw-insn", library], capture_output=True, text=True).stdout
    register = {"avx512": "%zmm", "avx2": "%ymm", "neon": r"v\d+\.4s"}[target.name]
    multiply_add = "fmla" if platform.machine() == "aarch64" else r"vfn?madd\d+ps"
    code = {int(at, 16): line for at, line in re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE)}
    jumps = ((at, re.match(r"(?:j|b\.)\w+ +\t?([0-9a-f]+) <", line)) for at, line in code.items())
    bodies = ["\n".join(code[a] for a in code if int(jump[1], 16) <= a < at) for at, jump in jumps if jump]
    innermost = [body for body in bodies if body and not re.search(r"^(j|b\.|call|bl\b)", body, re.MULTILINE)]
    assert any(len(re.findall(f"{multiply_add}.*{register}", body)) >= 5 for body in innermost)
