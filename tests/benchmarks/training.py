"""A forward and a backward pass of whole models through the backend, beside eager mode and Inductor."""

import argparse
import copy
import ctypes
import gc
import re
import statistics
import threading
import time
from functools import partial
from pathlib import Path

import torch
import transformers as hf
from harness import ROUNDS, medians
from networks import RESNET_18, UNet, classifier, tokens
from torch.nn import functional

from tilec_runtime.platform.cpu import default_threads

MUST, MEAN_MUST = 1.1, 1.25
# Rounding flips some ReLUs, so the two layouts of eager mode differ by up to 1%.
_GRADIENT_TOLERANCE = 0.02
_M_MMAP_THRESHOLD = -3


def classifying(config, batch=2):
    inputs = {"pixel_values": torch.randn(batch, 3, 224, 224), "labels": torch.randint(2, (batch,))}
    return classifier.from_config(config), lambda model: model(**inputs).loss


def bert():
    inputs = {"input_ids": tokens(8, 128), "labels": torch.randint(2, (8,))}
    return hf.BertForSequenceClassification(hf.BertConfig(num_hidden_layers=2)), lambda model: model(**inputs).loss


def gpt2():
    ids, config = torch.randint(8192, (4, 128)), hf.GPT2Config(n_layer=2, vocab_size=8192, use_cache=False)
    return hf.GPT2LMHeadModel(config), lambda model: model(input_ids=ids, labels=ids).loss


def u_net():
    x, labels = torch.randn(2, 3, 128, 128), torch.randint(2, (2, 128, 128))
    return UNet(), lambda model: functional.cross_entropy(model(x)[0], labels)


MODELS = {
    "BERT": bert,
    "ResNet-18": lambda: classifying(hf.ResNetConfig(**RESNET_18)),
    "GPT-2": gpt2,
    "ViT": lambda: classifying(hf.ViTConfig(num_hidden_layers=2), 4),
    "MobileNetV2": lambda: classifying(hf.MobileNetV2Config(initializer_range=0.2)),
    "U-Net": u_net,
}


def step(model, loss_of):
    model.zero_grad()
    (loss := loss_of(model)).backward()
    return loss.item()


def contenders(model, names, report):
    """Each has a copy of the model."""
    ways = {
        "tilec": partial(torch.compile, backend="tilec", dynamic=False, options={"report": report}),
        "eager": lambda model: model,
        "Inductor": partial(torch.compile, dynamic=False),
    }
    return {name: ways[name](copy.deepcopy(model)) for name in names}


def _kilobytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def peak_megabytes(model, loss_of):
    """What a step adds to the resident memory. It runs in a new thread, which has no scratch to reuse."""
    model.zero_grad()
    gc.collect()
    (libc := ctypes.CDLL(None)).mallopt(_M_MMAP_THRESHOLD, 1 << 16)  # so that what is freed is no longer resident
    libc.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, thread = _kilobytes("VmRSS"), threading.Thread(target=lambda: [step(model, loss_of) for _ in range(2)])
    thread.start()
    thread.join()
    return (_kilobytes("VmHWM") - before) / 1024


def gradient(model, loss_of):
    """Of all the weights, as one vector. The losses alone would hide a fault in a few of them."""
    torch.manual_seed(1)
    step(model, loss_of)
    return torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.grad is not None]).double()


def losses(model, loss_of, count):
    torch.manual_seed(1)
    optimiser, history = torch.optim.SGD(model.parameters(), 1e-3), []
    for _ in range(count):
        history.append(step(model, loss_of))
        # Unclipped, MobileNetV2 is chaotic: two layouts of eager mode part within five steps.
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
    return torch.tensor(history)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--steps", type=int, help="train for so many steps beside eager mode, and time nothing")
    options, ratios = parser.parse_args(), []
    torch.set_num_threads(default_threads())
    torch._dynamo.config.recompile_limit = 64  # The models of transformers share some of their code.
    for name in options.names or MODELS:
        torch.manual_seed(0)
        (model, loss_of), reports = MODELS[name](), []
        models = contenders(model.train(), ["tilec", "eager", *["Inductor"] * (not options.steps)], reports.append)
        start, ours = time.perf_counter(), gradient(models["tilec"], loss_of)
        first, theirs = time.perf_counter() - start, gradient(models["eager"], loss_of)
        gradient_error = ((ours - theirs).norm() / theirs.norm()).item()
        assert gradient_error < _GRADIENT_TOLERANCE, f"the gradients of {name} differ by {gradient_error:.1e}"
        ours, theirs = (losses(models[key], loss_of, options.steps or 2) for key in ("tilec", "eager"))
        error, left = ((ours - theirs).abs().max() / theirs.max()).item(), re.findall(r"aten\.(\w+)", "".join(reports))
        assert error < 0.02, f"the losses of {name} differ: {ours} and {theirs}"
        line = f"{name:12} loss {theirs[0]:.3f} to {theirs[-1]:.3f}, off by {error:.0e}"
        line += f"; gradient off by {gradient_error:.0e}"
        line += f"; left to PyTorch: {', '.join(sorted({*left})) or 'nothing'}"
        if not options.steps:
            step(models["Inductor"], loss_of)
            times = medians({key: partial(step, each, loss_of) for key, each in models.items()}, options.rounds)
            ratios.append(min(times["eager"], times["Inductor"]) / times["tilec"])
            listed = ", ".join(f"{key} {seconds * 1e3:.1f} ms" for key, seconds in times.items())
            line += f"\n{'':12} {ratios[-1]:.2f}x (must {MUST}): {listed}; first step {first:.0f} s"
        print(line, flush=True)
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x (must {MEAN_MUST})")
    # Last, as it changes how memory is allocated. Only for a model that runs alone: the measuring thread has Dynamo's
    # default limit on recompiling, past which models that share code would run eagerly.
    if len(options.names) == 1:
        print(
            f"{name:12} peak", *(f"{key} {peak_megabytes(models[key], loss_of):.0f} MB" for key in ("tilec", "eager"))
        )


if __name__ == "__main__":
    main()
