"""Whole models from transformers, each in a process of its own, with empty caches.

By default, `tilec.compile` from the module and from its ONNX file, against ONNX Runtime and OpenVINO, both in fp32.
With --bits, against ONNX Runtime on the file that its dynamic quantiser makes. With --backend, `torch.compile` against
eager mode and Inductor, as all run by default, and with --freeze too, ours with frozen weights against the runtimes.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import chart
import numpy as np
import torch
import transformers as hf
from networks import MODELS, as_onnx, called, with_tensors_alone

import tilec
from tilec_runtime.platform.cpu import model_name

ROUNDS, SETTLING, STARTS = 7, 0.1, 5
TRANSFORMERS = ["MiniLM 1x32", "MiniLM 16x128", "ViT-B/16", "Whisper tiny", "T5 small", "SmolLM2 step"]
START = """
import time, numpy, {package}
arrays = dict(numpy.load("inputs.npz"))
start = time.perf_counter()
{first_answer}
print(time.perf_counter() - start)
"""
FIRST_ANSWERS = {
    "tilec": 'tilec.load("model.tilec")(**arrays)',
    "onnxruntime": 'onnxruntime.InferenceSession("model.onnx").run(None, arrays)',
}


def in_onnx_runtime(file, arrays):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(file, options)
    return lambda: session.run(None, arrays)[0]


def in_openvino(file, arrays):
    import openvino

    core, settings = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "KV_CACHE_PRECISION": "f32"}
    request = core.compile_model(core.read_model(file), "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True)[0]


def in_tilec(model, arrays):
    values = list(arrays.values())
    return (lambda: model(*values)[0]) if len(model.outputs) > 1 else lambda: model(*values)


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def runtimes(file, arrays, bits):
    if not bits:
        return {"ONNX Runtime": in_onnx_runtime(file, arrays), "OpenVINO": in_openvino(file, arrays)}
    from onnxruntime.quantization import quantize_dynamic

    # Its integer convolutions are slower than its float ones, so only the products are quantised.
    quantize_dynamic(file, "quantised.onnx", op_types_to_quantize=["MatMul", "Gemm"])
    return {"ONNX Runtime": in_onnx_runtime("quantised.onnx", arrays)}


def first_answer(package):
    """In a new process, after its imports. Ours has an empty cache and no C compiler."""
    seconds = []
    for _ in range(STARTS):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", START.format(package=package, first_answer=FIRST_ANSWERS[package])]
            environment = os.environ | {"TILEC_CACHE_DIR": cache, "CC": "false"}
            seconds.append(float(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout))
    return statistics.median(seconds)


@torch.no_grad()
def measure(name, options):
    """The medians of our ways and of the peers, in milliseconds, and other figures as text."""
    torch.manual_seed(0)
    (model, inputs), dtype = MODELS[name](), getattr(torch, options.dtype)
    model = model.eval().to(dtype)
    inputs = {k: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for k, x in inputs.items()}
    if options.backend:  # Ours compiles first, and so pays for Dynamo's imports.
        compiled = torch.compile(model, backend="tilec", options={"strict": True, "freeze": options.freeze})
        ours = {"tilec": lambda: called(compiled, inputs)}
        others = {"First call, s": f"{timed(ours['tilec'])[0]:.0f}"}
    if options.backend and not options.freeze:
        theirs = torch.compile(copy.deepcopy(model))
        peers = {"Eager": lambda: called(model, inputs), "Inductor": lambda: called(theirs, inputs)}
    else:
        module, tensors = with_tensors_alone(model, inputs)
        arrays = {name: x.numpy() for name, x in tensors.items()}
        Path("model.onnx").write_bytes(as_onnx(module, tensors))
        peers = runtimes("model.onnx", arrays, options.bits)
    if not options.backend:
        seconds, from_file = timed(lambda: tilec.compile("model.onnx", bits=options.bits))
        from_module = tilec.compile(module, tuple(tensors.values()), bits=options.bits)
        ours = {"From the module": in_tilec(from_module, arrays), "From ONNX": in_tilec(from_file, arrays)}
        others = {"Compiling, s": f"{seconds:.0f}"}
    if not (options.backend or options.bits):
        from_file.save("model.tilec")
        np.savez("inputs.npz", **arrays)
        others["First answer, s"] = " / ".join(f"{first_answer(package):.2f}" for package in FIRST_ANSWERS)

    sides, expected = ours | peers, called(model, inputs)
    errors = {side: torch.as_tensor(run()) - expected for side, run in sides.items()}
    if options.bits:
        shares = [max(float(errors[side].norm() / expected.norm()) for side in group) for group in (ours, peers)]
        others["RMS error"] = " / ".join(f"{share:.1%}" for share in shares)
    else:
        largest = {side: float(error.abs().max() / expected.abs().max()) for side, error in errors.items()}
        assert dtype is not torch.float32 or max(largest.values()) < 1e-3, largest
        others["Error"] = f"{max(largest[side] for side in ours):.0e}"
    times = {side: [] for side in sides}
    for _ in range(ROUNDS):
        for side, run in sides.items():
            time.sleep(SETTLING)  # for the last side's threads to stop spinning
            times[side] += [timed(run)[0] for _ in range(max(2, int(0.2 / timed(run)[0])))]
    return *({side: statistics.median(times[side]) * 1e3 for side in group} for group in (ours, peers)), others


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--bits", type=int, choices=[8])
    parser.add_argument("--backend", action="store_true")
    parser.add_argument("--freeze", action="store_true")
    parser.add_argument("--dtype", default="float32", help="for the backend")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        warnings.simplefilter("ignore")
        hf.logging.set_verbosity_error()
        hf.logging.disable_progress_bar()
        print(json.dumps(measure(options.here, options)))
        return
    ratios, drawn = [], {}
    for name in options.models or (TRANSFORMERS if options.bits else MODELS):
        with tempfile.TemporaryDirectory() as folder:
            # Inductor keeps its precompiled headers among the temporary files.
            caches = {"TILEC_CACHE_DIR": f"{folder}/a", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/b", "TMPDIR": folder}
            command = [sys.executable, Path(__file__).absolute(), *sys.argv[1:], "--here", name]
            done = subprocess.run(command, cwd=folder, env=os.environ | caches, stdout=subprocess.PIPE, check=True)
        ours, peers, others = json.loads(done.stdout.splitlines()[-1])
        if not ratios:
            columns = ["Model", *(f"{side}, ms" for side in ours), *peers, "Ratio", *others]
            print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
        ratios.append([min(peers.values()) / ms for ms in ours.values()])
        drawn[name] = ratios[-1][0], min(peers, key=peers.get)
        cells = [f"{ms:.1f}" for ms in (ours | peers).values()] + [", ".join(f"{each:.2f}" for each in ratios[-1])]
        print(f"| {' | '.join([name, *cells, *others.values()])} |", flush=True)
    print("geometric mean", ", ".join(f"{statistics.geometric_mean(each):.2f}" for each in zip(*ratios, strict=True)))
    if not (options.models or options.bits or options.backend):
        chart.draw(
            drawn, f"{model_name()}, {torch.get_num_threads()} threads", Path(__file__).parents[2] / "docs/models.svg"
        )


if __name__ == "__main__":
    main()
