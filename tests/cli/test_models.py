"""The commands take a model where they take a kernel."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from onnx_models import encoder, encoder_inputs, reference
from tilec.models.model import Model


@pytest.fixture
def tilec(command):
    encoder(Path("encoder.onnx"))
    return command


def test_compile_then_run_with_files(tilec):
    assert "ids: int64[batch, length]" in tilec("compile", "encoder.onnx")
    np.savez("in.npz", **dict(zip(("ids", "mask"), inputs := encoder_inputs(2, 5), strict=True)))
    assert "2x5x64 fp32" in tilec("run", "encoder.tilec", "ids=in.npz:ids", "mask=in.npz:mask", "-o", "out.npz")
    assert_allclose(np.load("out.npz")["pooled"], reference("encoder.onnx", *inputs)[1], atol=2e-5)
    assert "agrees with the interpreter" in tilec("check", "encoder.tilec")


def test_check_compares_with_the_reference_and_can_fail(tilec, monkeypatch):
    assert "agrees with ONNX's reference" in tilec("check", "encoder.onnx", "length=7")
    monkeypatch.setattr(Model, "run", lambda *arguments, run=Model.run: [x * 1.01 for x in run(*arguments)])
    assert "hidden: " in tilec("check", "encoder.onnx", status=1)


def test_bench_and_explain_time_it(tilec):
    assert "ids: 3x40 int64" in tilec("bench", "encoder.onnx", "batch=3", "--seconds", "0.01")
    assert "matmul_softmax_product" in tilec("explain", "encoder.onnx", "mask=zeros:2x9:fp32")


def test_tune_searches_its_kernels(tilec):
    assert "times as fast as by default" in tilec("tune", "encoder.onnx", "length=5", "--seconds", "0")


def test_export_writes_a_project(tilec):
    tilec("export", "encoder.onnx", "-o", "out", "--target", "neon", "--bits", "8")
    assert {"Makefile", "encoder.c", "encoder.h", "encoder.weights", "example.c"} <= {
        x.name for x in Path("out").iterdir()
    }


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "encoder.onnx", "idz=ones:2x2:int64"], "has no input 'idz'; its inputs are ids, mask"),
        (["run", "encoder.onnx", "length=99"], "cannot run when length is 99"),
        (["run", "absent.onnx"], "cannot read absent.onnx"),
        (["check", "encoder.onnx", "--grad"], "--grad is for a kernel"),
        (["run", "softmax", "--bits", "8"], "--bits is for a model"),
        (["compile", "softmax"], "is not a model"),
        (["compile", "encoder.onnx", "-o", "encoder.onnx"], "so it is not replaced"),
        (["emit", "encoder.onnx"], "is a model"),
    ],
)
def test_mistakes_are_named(tilec, arguments, message):
    assert message in tilec(*arguments, status=2)
