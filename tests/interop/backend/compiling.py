"""What the tests of the backend share."""

import torch
from torch import nn


def compiled(function, reports=None, dynamic=None, **options):
    options = {"strict": True, **options} | ({} if reports is None else {"report": reports.append})
    return torch.compile(function, backend="tilec", dynamic=dynamic, options=options)


def assert_close(result, expected, share=1e-4):
    torch.testing.assert_close(result, expected, rtol=share, atol=share, check_stride=True)


def image_model():
    layers = nn.Conv2d(3, 10, 3, 2, 1), nn.BatchNorm2d(10), nn.ReLU(), nn.Conv2d(10, 10, 3, 1, 1, groups=10)
    model = nn.Sequential(*layers, nn.MaxPool2d(2), nn.Conv2d(10, 9, 1)).eval()
    model[1].running_mean.normal_()
    model[1].running_var.uniform_(0.5, 2)
    return model
