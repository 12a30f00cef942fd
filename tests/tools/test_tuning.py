"""The schedule as a value: traces, the search over them, and records for each kind of call."""

import json
from random import Random

import numpy as np
import pytest

import tilec
from njit.samples import PROGRAMS, Inputs
from onnx_models import encoder, encoder_inputs
from tilec.context import Context
from tilec.ir.schedule import Schedule
from tilec.ir.signature import Tiles
from tilec.jit import tuning
from tilec.pipeline import generate
from tilec.tools.tune import kernels, models
from tilec.tools.tune.search import Search
from tilec.transforms.specialise import specialise
from tilec_runtime.targets import resolve_target

SOURCE = """@jit
def k(x, w, twice=False):
    y = exp(x - amax(x, -1, keepdim=True))
    return relu(y @ w) * (1 + twice)
"""
X, NARROW = np.ones((300, 400), np.float32), np.ones((3000, 3), np.float32)
W, TARGET = np.ones((400, 200), np.float32), resolve_target(None)


@pytest.fixture(autouse=True)
def own_records(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning.platformdirs, "user_data_path", lambda _: tmp_path)


def lowered(name):
    if name == "product":
        return tilec.loads(SOURCE).k.lower(X, W)
    function, make_arguments = PROGRAMS[name]
    return tilec.njit(function).lower(*make_arguments(Inputs(is_small=True)))


@pytest.mark.parametrize("name", ["product", "time_warp", "maxwell", "keep_positive", "k_means"])
def test_a_replayed_trace_gives_the_same_c(name):
    call = lowered(name)
    function, texts = specialise(call.function, call.variant)[0], set()
    for seed in range(4):
        texts.add(text := generate(function, drawn := Context(TARGET, rng=Random(seed))).text)
        trace = tuple(json.loads(json.dumps(dict(drawn.trace))).items())
        assert generate(function, replayed := Context(TARGET, Schedule(None, trace))).text == text
        assert replayed.trace == drawn.trace
    assert len(texts) > 1


def test_a_trace_from_another_kernel_or_release_is_harmless():
    kernel = tilec.loads(SOURCE).k
    stale = Schedule(None, (("no such choice @1", "yes"), ("routine @4", "sideways"), ("rows of a block @4", "-3")))
    assert kernel.with_schedule(stale).emit(X, W) == kernel.emit(X, W)


def test_a_search_proposes_only_new_code_and_ends():
    call = lowered("keep_positive")
    search = Search(call.function, call.variant, TARGET)
    proposals = list(iter(search.propose, None))
    function = specialise(call.function, call.variant)[0]
    texts = {generate(function, Context(TARGET, schedule)).text for schedule in [Schedule(), *proposals]}
    assert proposals and len(texts) == len(proposals) + 1


def test_each_kind_of_call_has_its_own_record_beside_one_of_version_1():
    kernel = tilec.loads(SOURCE).k
    calls = [kernel.lower(X, W), kernel.lower(X, W, True), kernel.lower(NARROW, W[:3])]
    keys = [(call.function.signature, call.variant, TARGET) for call in calls]
    path = tuning.path_of(keys[0][0], TARGET)
    path.parent.mkdir()
    path.write_text('{"version": 1, "tiles": {"vector": [3, 24], "cube": null}, "speedup": 1.5}')
    old, new = tuning.Record(Schedule(Tiles((3, 24))), 1.5), tuning.Record(Schedule(None, (("epilogue @4", "no"),)), 2)
    before = kernel.with_settings(tuned=False).emit(X, W)
    tuning.save(*keys[0], new)
    assert [tuning.find(*key) for key in keys] == [new, old, old]
    assert json.loads(path.read_text())["version"] == 2
    assert kernel.emit(X, W) == kernel.with_schedule(new.schedule).emit(X, W) != before


def test_a_numpy_function_is_tuned_and_still_right(monkeypatch, capsys):
    for name in ("speedups", "confirmed_speedups"):
        monkeypatch.setattr(kernels, name, lambda *_: [2.0])
    function, make_arguments = PROGRAMS["closest_point"]
    kernel, arguments = tilec.njit(function), make_arguments(Inputs(is_small=True))
    before = kernel.emit(*arguments)
    tilec.tune(kernel, *arguments, seconds=0)
    assert "2.00 times as fast" in capsys.readouterr().out
    assert kernel.emit(*arguments) != before
    assert kernel(*arguments) == pytest.approx(function(*arguments))


def test_a_model_is_tuned_and_later_builds_use_its_records(tmp_path, monkeypatch, capsys):
    for name in ("speedups", "confirmed_speedups"):
        monkeypatch.setattr(models, name, lambda candidate, _: np.full(len(candidate()), 2.0))
    encoder(path := tmp_path / "encoder.onnx")
    model, inputs = tilec.compile(path), encoder_inputs(2, 9)
    expected, before = model(*inputs), model.prepare().binaries.kernels
    tilec.tune(model, *inputs, seconds=0)
    assert "the model is 2.00 times as fast" in capsys.readouterr().out
    assert before != model.prepare().binaries.kernels == tilec.compile(path).prepare().binaries.kernels
    for ours, theirs in zip(model(*inputs), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
