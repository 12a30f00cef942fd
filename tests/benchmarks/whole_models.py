"""Models from transformers under `torch.compile`: ours against eager mode and Inductor, as all run by default.

With --freeze, ours has frozen weights, and the peers are ONNX Runtime and OpenVINO, both in fp32.
Each model has a process and empty caches of its own. Ours compiles first, and so pays for Dynamo's imports.
"""

import argparse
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
from itertools import pairwise
from unittest import mock

import torch
import transformers as hf
from torch import nn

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


class UNet(torch.nn.Module):
    """Four levels of two 3x3 convolutions, with transposed ones on the way up."""

    def __init__(self, widths=(32, 64, 128, 256)):
        super().__init__()

        def level(inputs, outputs):
            layers = (nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1))
            return nn.Sequential(*(each for conv in layers for each in (conv, nn.BatchNorm2d(outputs), nn.ReLU())))

        self.down = nn.ModuleList(level(*pair) for pair in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, 2) for pair in pairwise(widths[::-1]))
        self.up = nn.ModuleList(level(*pair) for pair in pairwise(widths[::-1]))
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, pixel_values):
        skips = [self.down[0](pixel_values)]
        for level in self.down[1:]:
            skips.append(level(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for grow, level in zip(self.grow, self.up, strict=True):
            x = level(torch.cat([skips.pop(), grow(x)], 1))
        return (self.head(x),)


def calibrated(model):
    """Random weights, with batch norms that keep the activations near 1, as a trained model's do."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
            layer.momentum = 1.0
    model.train()(pixel_values=torch.randn(2, 3, 224, 224))
    return images(model)


def efficientnet():
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "image_size": 224, "hidden_dim": 1280}
    model = classifier.from_config(hf.EfficientNetConfig(**sizes))
    model.efficientnet.pooler = nn.AdaptiveAvgPool2d(1)  # OpenVINO refuses a window that is larger than its image.
    return calibrated(model)


RESNET_18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
REGNET_Y_800MF = {"depths": [1, 3, 8, 2], "hidden_sizes": [64, 128, 320, 768], "groups_width": 16}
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
    "ResNet-18": lambda: calibrated(classifier.from_config(hf.ResNetConfig(**RESNET_18))),
    "MobileNetV1": lambda: calibrated(classifier.from_config(hf.MobileNetV1Config())),
    "EfficientNet-B0": efficientnet,
    "RegNetY-800MF": lambda: calibrated(classifier.from_config(hf.RegNetConfig(**REGNET_Y_800MF))),
    "U-Net": lambda: calibrated(UNet()),
    "SmolLM2 step": decoder_step,
}


def called(model, inputs):
    """A cache is left as it was found."""
    if cache := inputs.get("past_key_values"):
        (cache := copy.copy(cache)).layers = list(map(copy.copy, cache.layers))
        inputs = inputs | {"past_key_values": cache}
    return model(**inputs)[0]


def _differences(x, prepend, dim):
    return x - torch.cat([prepend, x], dim).narrow(dim, 0, x.shape[dim])


def _running_sums(x, dim):
    return torch.cumsum(x.long() if x.dtype is torch.bool else x, dim)


def as_onnx(model, inputs):
    """The file's bytes and the arrays to feed it. A cache of keys and values becomes more inputs and outputs."""
    tensors = {name: x for name, x in inputs.items() if isinstance(x, torch.Tensor)}
    layers = inputs["past_key_values"].layers if "past_key_values" in inputs else []
    cached = {f"{part}{k}": getattr(layer, part) for k, layer in enumerate(layers) for part in ("keys", "values")}

    class Positional(nn.Module):
        def forward(self, *arguments):
            given, past = inputs | dict(zip(tensors, arguments, strict=False)), iter(arguments[len(tensors) :])
            if not layers:
                return self.model(**given)[0]
            (cache := copy.copy(given["past_key_values"])).layers = list(map(copy.copy, layers))
            for layer in cache.layers:
                layer.keys, layer.values = next(past), next(past)
            logits = self.model(**given | {"past_key_values": cache})[0]
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    (wrapped := Positional().eval()).model = model
    fed = tensors | cached
    # The exporter lacks `diff`, and writes a `cumsum` of booleans that ONNX forbids.
    with mock.patch("torch.diff", _differences), mock.patch("torch.Tensor.cumsum", _running_sums):
        torch.onnx.export(wrapped, tuple(fed.values()), file := io.BytesIO(), input_names=list(fed), dynamo=False)
    return file.getvalue(), {name: x.numpy() for name, x in fed.items()}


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


def peers_of(model, inputs, freeze):
    if freeze:
        exported = as_onnx(copy.deepcopy(model), inputs)  # An export may leave its mark on a model.
        return {"ONNX Runtime": in_onnx_runtime(*exported), "OpenVINO": in_openvino(*exported)}
    theirs = torch.compile(copy.deepcopy(model))
    return {"Eager": lambda: called(model, inputs), "Inductor": lambda: called(theirs, inputs)}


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
    first_call = timed(lambda: called(ours, inputs))
    sides, expected = {"tilec": lambda: called(ours, inputs), **peers_of(model, inputs, freeze)}, called(model, inputs)
    errors = {
        side: float((torch.as_tensor(run()) - expected).abs().max() / expected.abs().max())
        for side, run in sides.items()
    }
    assert dtype is not torch.float32 or all(error < 1e-3 for error in errors.values()), errors
    times = {side: [] for side in sides}
    for _ in range(ROUNDS):
        for side, run in sides.items():
            time.sleep(SETTLING)  # for the last side's threads to stop spinning
            times[side] += [timed(run) for _ in range(max(2, int(0.2 / timed(run))))]
    return {side: statistics.median(each) * 1e3 for side, each in times.items()}, first_call, errors["tilec"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--freeze", action="store_true", help="freeze the weights, and time the runtimes")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        warnings.simplefilter("ignore")
        hf.logging.set_verbosity_error()
        hf.logging.disable_progress_bar()
        print(json.dumps(measure(*options.models, getattr(torch, options.dtype), options.freeze)))
        return
    peers = "ONNX Runtime | OpenVINO" if options.freeze else "Eager | Inductor"
    print(f"| Model | tilec, ms | {peers} | Ratio | First call, s | Error |")
    print("|---" * 7 + "|")
    ratios = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            # Inductor keeps its precompiled headers among the temporary files.
            caches = {"TILEC_CACHE_DIR": f"{folder}/a", "TORCHINDUCTOR_CACHE_DIR": f"{folder}/b", "TMPDIR": folder}
            command = [sys.executable, __file__, name, "--here", "--dtype", options.dtype]
            command += ["--freeze"] * options.freeze
            output = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True).stdout
        ms, first_call, error = json.loads(output.splitlines()[-1])
        ours, *theirs = ms.values()
        ratios.append(min(theirs) / ours)
        cells = " | ".join(f"{each:.1f}" for each in ms.values())
        print(f"| {name} | {cells} | {ratios[-1]:.2f} | {first_call:.0f} | {error:.0e} |", flush=True)
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
