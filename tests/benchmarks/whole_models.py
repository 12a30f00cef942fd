"""Models from transformers under `torch.compile`: ours, eager, Inductor, and ONNX Runtime.

Ours and Inductor both run as they do by default, or with --freeze, both with frozen weights.
Each model has a process and empty caches of its own. Ours compiles first, and so pays for Dynamo's imports.
"""

import argparse
import contextlib
import copy
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings

import torch
import transformers as hf

ROUNDS, SETTLING = 7, 0.1


def tokens(batch, length):
    return torch.randint(1000, 30000, (batch, length))


def minilm(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[::2, length * 3 // 4 :] = 0
    model = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return model, {"input_ids": tokens(batch, length), "attention_mask": mask}


def images(model):
    return model, {"pixel_values": torch.randn(1, 3, 224, 224)}


def decoder_step():
    """One token after 128, which are in the cache."""
    model = hf.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    return model, {"input_ids": tokens(1, 1), "past_key_values": model(tokens(1, 128)).past_key_values}


classifier = hf.AutoModelForImageClassification
MODELS = {
    "MiniLM 1x32": lambda: minilm(1, 32),
    "MiniLM 16x128": lambda: minilm(16, 128),
    "ViT-B/16": lambda: images(classifier.from_pretrained("google/vit-base-patch16-224")),
    "ResNet-50": lambda: images(classifier.from_pretrained("microsoft/resnet-50")),
    "Whisper tiny": lambda: (
        hf.WhisperModel.from_pretrained("openai/whisper-tiny"),
        {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": tokens(1, 16), "use_cache": False},
    ),
    "wav2vec 2.0": lambda: (
        hf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h"),
        {"input_values": torch.randn(1, 32000)},
    ),
    "T5 small": lambda: (
        hf.T5ForConditionalGeneration.from_pretrained("google-t5/t5-small"),
        {"input_ids": tokens(1, 64), "decoder_input_ids": tokens(1, 16), "use_cache": False},
    ),
    "MobileNetV2": lambda: images(classifier.from_config(hf.MobileNetV2Config(initializer_range=0.2))),
    "ConvNeXt-T": lambda: images(classifier.from_config(hf.ConvNextConfig())),
    "Swin-T": lambda: images(classifier.from_config(hf.SwinConfig())),
    "SmolLM2 step": decoder_step,
}


def called(model, inputs):
    """A cache is left as it was found."""
    if cache := inputs.get("past_key_values"):
        (cache := copy.copy(cache)).layers = list(map(copy.copy, cache.layers))
        inputs = inputs | {"past_key_values": cache}
    return model(**inputs)[0]


def in_onnx_runtime(model, inputs):
    import onnxruntime

    tensors = {name: x for name, x in inputs.items() if isinstance(x, torch.Tensor)}

    class Positional(torch.nn.Module):
        def forward(self, *arguments):
            return self.model(**inputs | dict(zip(tensors, arguments, strict=True)))[0]

    (wrapped := Positional().eval()).model = model
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    torch.onnx.export(wrapped, tuple(tensors.values()), file := io.BytesIO(), input_names=list(tensors), dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    return lambda: session.run(None, {name: x.numpy() for name, x in tensors.items()})


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@torch.no_grad()
def measure(name, dtype, freeze):
    torch.manual_seed(0)
    model, inputs = MODELS[name]()
    model = model.eval().to(dtype)
    inputs = {k: x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for k, x in inputs.items()}
    ours = torch.compile(model, backend="tilec", options={"strict": True, "freeze": freeze})
    theirs = torch.compile(copy.deepcopy(model))
    sides = {
        side: lambda m=m: called(m, inputs) for side, m in {"ours": ours, "eager": model, "Inductor": theirs}.items()
    }
    firsts = [timed(sides["ours"])]
    with torch._inductor.config.patch(freezing=freeze):
        firsts.append(timed(sides["Inductor"]))
        if freeze and dtype is torch.float32 and "past_key_values" not in inputs:
            with contextlib.suppress(torch.onnx.errors.UnsupportedOperatorError):
                sides["ONNX Runtime"] = in_onnx_runtime(model, inputs)
        times = {side: [] for side in sides}
        for _ in range(ROUNDS):
            for side, run in sides.items():
                time.sleep(SETTLING)  # for the last side's threads to stop spinning
                times[side] += [timed(run) for _ in range(max(2, int(0.2 / timed(run))))]
    expected = sides["eager"]()
    error = float((sides["ours"]() - expected).abs().max() / expected.abs().max())
    return {side: statistics.median(each) * 1e3 for side, each in times.items()}, firsts, error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--freeze", action="store_true", help="freeze the weights, and time ONNX Runtime too")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        warnings.simplefilter("ignore")
        hf.logging.set_verbosity_error()
        hf.logging.disable_progress_bar()
        print(json.dumps(measure(*options.models, getattr(torch, options.dtype), options.freeze)))
        return
    print("| Model | tilec, ms | Eager | Inductor | Ratio | ONNX Runtime | First call, s | Inductor's | Error |")
    print("|---" * 9 + "|")
    ratios = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            # Inductor keeps its precompiled headers among the temporary files.
            caches = {"TILEC_CACHE_DIR": f"{folder}/a", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/b", "TMPDIR": folder}
            command = [sys.executable, __file__, name, "--here", "--dtype", options.dtype]
            command += ["--freeze"] * options.freeze
            output = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True).stdout
        ms, firsts, error = json.loads(output.splitlines()[-1])
        ratios.append(min(ms["eager"], ms["Inductor"]) / ms["ours"])
        cells = [f"{ms[side]:.1f}" for side in ("ours", "eager", "Inductor")] + [f"{ratios[-1]:.2f}"]
        cells += [f"{ms['ONNX Runtime']:.1f}" if "ONNX Runtime" in ms else "", *(f"{s:.0f}" for s in firsts)]
        print(f"| {name} | {' | '.join(cells)} | {error:.0e} |", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
