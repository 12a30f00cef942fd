"""The models that the benchmarks time, and their export to ONNX."""

import copy
import io
from itertools import pairwise
from unittest import mock

import torch
import transformers as hf
from torch import nn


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


def with_tensors_alone(model, inputs):
    """A module of positional tensors, and those by name. A cache of keys and values becomes more inputs and outputs."""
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
    return wrapped, tensors | cached


def as_onnx(module, tensors):
    """The file's bytes. An export may leave its mark on a module, so it is given a copy."""
    # The exporter lacks `diff`, and writes a `cumsum` of booleans that ONNX forbids.
    with mock.patch("torch.diff", _differences), mock.patch("torch.Tensor.cumsum", _running_sums):
        arguments = copy.deepcopy(module), tuple(tensors.values()), (file := io.BytesIO())
        torch.onnx.export(*arguments, input_names=list(tensors), dynamo=False)
    return file.getvalue()
