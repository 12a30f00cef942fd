"""Convolution and pooling on the layers of ResNet-50, MobileNetV2 and others, and the short-time Fourier transform."""

from functools import partial

import torch
from harness import Race, Row, as_torch, normal
from torch.nn import functional

import tilec

BATCH = 8
LAYOUTS = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
# Channels in and out, the side of the image and of the window, the stride, and the groups.
HEADLINE = {"conv 3x3": (64, 64, 56, 3, 1, 1), "conv stem": (3, 64, 224, 7, 2, 1)}
RESNET = [
    (64, 64, 56, 1, 1), (64, 256, 56, 1, 1), (256, 64, 56, 1, 1), (256, 128, 56, 1, 1), (128, 128, 56, 3, 2),
    (256, 512, 56, 1, 2), (128, 512, 28, 1, 1), (512, 128, 28, 1, 1), (128, 128, 28, 3, 1), (512, 256, 28, 1, 1),
    (256, 256, 28, 3, 2), (512, 1024, 28, 1, 2), (256, 1024, 14, 1, 1), (1024, 256, 14, 1, 1), (256, 256, 14, 3, 1),
    (1024, 512, 14, 1, 1), (512, 512, 14, 3, 2), (1024, 2048, 14, 1, 2), (512, 2048, 7, 1, 1), (2048, 512, 7, 1, 1),
    (512, 512, 7, 3, 1),
]  # fmt: skip
POINTWISE = [
    (32, 16, 112), (16, 96, 112), (96, 24, 56), (24, 144, 56), (144, 24, 56), (144, 32, 28), (32, 192, 28),
    (192, 32, 28), (192, 64, 14), (64, 384, 14), (384, 64, 14), (384, 96, 14), (96, 576, 14), (576, 96, 14),
    (576, 160, 7), (160, 960, 7), (960, 160, 7), (960, 320, 7), (320, 1280, 7),
]  # fmt: skip
DEPTHWISE = [
    (32, 112, 1), (96, 112, 2), (144, 56, 1), (144, 56, 2), (192, 28, 1), (192, 28, 2), (384, 14, 1), (576, 14, 1),
    (576, 14, 2), (960, 7, 1),
]  # fmt: skip
LAYERS = {
    "resnet": [(*layer, 1) for layer in RESNET],
    "mobilenet": [
        (3, 32, 224, 3, 2, 1),
        *((*layer, 1, 1, 1) for layer in POINTWISE),
        *((channels, channels, side, 3, stride, channels) for channels, side, stride in DEPTHWISE),
    ],
}
# The function, the input's shape but for its batch, the weight's, the stride, the padding and the groups.
OTHER_CONVOLUTIONS = {
    "grouped 32x4 @56": ("conv2d", (128, 56, 56), (128, 4, 3, 3), 1, 1, 32),
    "grouped 32x8 @28": ("conv2d", (256, 28, 28), (256, 8, 3, 3), 1, 1, 32),
    "grouped 32x16 @14": ("conv2d", (512, 14, 14), (512, 16, 3, 3), 1, 1, 32),
    "grouped 32x32 @7": ("conv2d", (1024, 7, 7), (1024, 32, 3, 3), 1, 1, 32),
    "dw 5x5 240 @28": ("conv2d", (240, 28, 28), (240, 1, 5, 5), 1, 2, 240),
    "dw 7x7 384 @14": ("conv2d", (384, 14, 14), (384, 1, 7, 7), 1, 3, 384),
    "up 2x2/2 128>64 @28": ("conv_transpose2d", (128, 28, 28), (128, 64, 2, 2), 2, 0, 1),
    "up 3x3/2 128>64 @28": ("conv_transpose2d", (128, 28, 28), (128, 64, 3, 3), 2, 1, 1),
    "up 4x4/2 256>128 @16": ("conv_transpose2d", (256, 16, 16), (256, 128, 4, 4), 2, 1, 1),
    "3-D 32>32 8x28x28": ("conv3d", (32, 8, 28, 28), (32, 32, 3, 3, 3), 1, 1, 1),
    "3-D/2 64>128 8x14x14": ("conv3d", (64, 8, 14, 14), (128, 64, 3, 3, 3), 2, 1, 1),
}
# The function, the channels, the side of the image, and the window's size, stride and padding.
POOLS = [
    ("max_pool2d", 64, 112, 3, 2, 1), ("max_pool2d", 128, 56, 2, 2, 0), ("avg_pool2d", 128, 56, 2, 2, 0),
    ("avg_pool2d", 256, 28, 3, 1, 1), ("avg_pool2d", 2048, 7, 7, 1, 0),
]  # fmt: skip


def _images(layout, *shape):
    is_volume = len(shape) == 5 and layout == "nhwc"
    return as_torch(normal(*shape)).contiguous(memory_format=torch.channels_last_3d if is_volume else LAYOUTS[layout])


def _convolution(layout, inputs, outputs, side, size, stride, groups):
    x, weight = _images(layout, BATCH, inputs, side, side), _images(layout, outputs, inputs // groups, size, size)
    bias, padding, ours = as_torch(normal(outputs)), size // 2, tilec.load("conv2d").conv2d
    fused = torch.ops.mkldnn._convolution_pointwise
    peers = {
        "oneDNN": lambda: functional.conv2d(x, weight, bias, stride, padding, groups=groups).relu_(),
        "oneDNN fused": lambda: fused(x, weight, bias, [padding] * 2, [stride] * 2, [1, 1], groups, "relu", [], None),
    }
    flops = 2 * BATCH * (side // stride) ** 2 * weight.numel()
    return Race(lambda: ours(x, weight, bias, stride, padding, groups), peers, flops=flops)


def _other_convolution(layout, name, image, filters, stride, padding, groups):
    x, weight = _images(layout, BATCH, *image), _images(layout, *filters)
    bias = as_torch(normal(filters[1] * groups if "transpose" in name else filters[0]))
    call = f"{name}(x, weight, bias, {stride}, {padding}, groups={groups})"
    ours = tilec.loads(f"@jit\ndef layer(x, weight, bias):\n    return relu({call})").layer
    peer = partial(getattr(functional, name), x, weight, bias, stride, padding, groups=groups)
    flops = 2 * (x if "transpose" in name else peer())[:, 0].numel() * weight.numel()
    return Race(lambda: ours(x, weight, bias), {"oneDNN": lambda: peer().relu_()}, flops=flops)


def _pooling(layout, name, channels, side, *window):
    x = _images(layout, BATCH, channels, side, side)
    ours = tilec.loads(f"@jit\ndef pool(x):\n    return {name}(x, *{window})").pool
    return Race(lambda: ours(x), {"PyTorch": lambda: getattr(functional, name)(x, *window)})


def _stft():
    x, window, ours = as_torch(normal(8, 160_000)), torch.hann_window(512), tilec.load("stft").stft
    peer = partial(torch.stft, x, 512, 128, window=window, return_complex=True)
    return Race(lambda: ours(x, window, 128), {"torch.stft": lambda: torch.view_as_real(peer().mT)})


def _named(inputs, outputs, side, size, stride, groups):
    return f"{'dw' if groups > 1 else f'{size}x{size}'}/{stride} {inputs}>{outputs} @{side}"


ROWS = [
    *(
        Row(f"{name} {layout}", partial(_convolution, layout, *layer), *((1.6, 2.5) if "3x3" in name else (1.0, 1.4)))
        for name, layer in HEADLINE.items()
        for layout in LAYOUTS
    ),
    Row("stft", _stft, 1.5, 3.0),
]
LAYER_ROWS = [
    *(
        Row(f"{_named(*layer)} {layout}", partial(_convolution, layout, *layer), 1.0, groups=(model, "layers"))
        for layout in LAYOUTS
        for model, layers in LAYERS.items()
        for layer in layers
    ),
    *(
        Row(f"{name} {layout}", partial(_other_convolution, layout, *layer), 1.0, groups=("others", "layers"))
        for layout in LAYOUTS
        for name, layer in OTHER_CONVOLUTIONS.items()
    ),
    *(
        Row("{} {}@{} {}/{} ".format(pool[0][:3], *pool[1:]) + layout, partial(_pooling, layout, *pool), 1.0,
            groups=("pooling", "layers"))
        for layout in LAYOUTS
        for pool in POOLS
    ),
]  # fmt: skip
