"""Trains a small transformer twice from the same start: with tile kernels, and in plain PyTorch.

It learns to continue the text of Python's `this` module, byte by byte. Both runs print their losses and their times.
"""

import argparse
import codecs
import contextlib
import io
import statistics
import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional

import tilec

TILE_OPS = tilec.load(Path(__file__).with_name("transformer.tile"))
PYTORCH_OPS = SimpleNamespace(
    norm=lambda x, weight, bias: functional.layer_norm(x, x.shape[-1:], weight, bias),
    gated=lambda gate, up: functional.silu(gate) * up,
    attend=lambda *qkv: functional.scaled_dot_product_attention(
        *(t.transpose(1, 2) for t in qkv), is_causal=True
    ).transpose(1, 2),
    cross_entropy=functional.cross_entropy,
)
BYTES = 256


class Norm(nn.LayerNorm):
    def forward(self, x, ops):
        return ops.norm(x, self.weight, self.bias)


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.first, self.second = heads, Norm(width), Norm(width)
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, 2 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(2 * width, width, bias=False)

    def forward(self, x, ops):
        y = self.first(x, ops)
        q, k, v = (linear(y).unflatten(-1, (self.heads, -1)) for linear in (self.query, self.key, self.value))
        x = x + self.merge(ops.attend(q, k, v).flatten(2))
        y = self.second(x, ops)
        return x + self.down(ops.gated(self.gate(y), self.up(y)))


class Transformer(nn.Module):
    def __init__(self, width, heads, layers, length):
        super().__init__()
        self.tokens, self.places = nn.Embedding(BYTES, width), nn.Embedding(length, width)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.last, self.head = Norm(width), nn.Linear(width, BYTES)

    def forward(self, text, ops):
        x = self.tokens(text[:, :-1]) + self.places.weight
        for block in self.blocks:
            x = block(x, ops)
        return ops.cross_entropy(self.head(self.last(x, ops)).flatten(0, 1), text[:, 1:].flatten())


def corpus():
    with contextlib.redirect_stdout(io.StringIO()):
        import this
    return torch.tensor(list(codecs.decode(this.s, "rot13").encode()))


def training(ops, *, width=128, heads=4, layers=2, length=128, batch=16):
    """Yields each step's loss, and how long the step took."""
    torch.manual_seed(0)
    model, windows = Transformer(width, heads, layers, length), corpus().unfold(0, length + 1, 1)
    optimiser, dice = torch.optim.AdamW(model.parameters(), 1e-3), torch.Generator().manual_seed(0)
    while True:
        text, start = windows[torch.randint(len(windows), (batch,), generator=dice)], time.perf_counter()
        optimiser.zero_grad()
        loss = model(text, ops)
        loss.backward()
        optimiser.step()
        yield loss.item(), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=50)
    steps = range(1, max(1, parser.parse_args().steps) + 1)
    print(f"{'step':>4}{'tilec':>10}{'PyTorch':>10}")
    times = []
    for step, (ours, our_time), (theirs, their_time) in zip(
        steps, training(TILE_OPS), training(PYTORCH_OPS), strict=False
    ):
        times.append((our_time, their_time))
        if step == 1 or step % 5 == 0:
            print(f"{step:4}{ours:10.5f}{theirs:10.5f}")
    ours, theirs = (statistics.median(column) * 1e3 for column in zip(*times, strict=True))
    print(f"A step takes {ours:.1f} ms with tile kernels and {theirs:.1f} ms without: {theirs / ours:.2f}x.")


if __name__ == "__main__":
    main()
