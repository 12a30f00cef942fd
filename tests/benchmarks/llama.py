"""The Llama beside llama.cpp, on the same files and threads. Give files as 360M-Q4_0, or none for all the usual ones.

A fair llama.cpp is built for this CPU, which takes about ten minutes:
    CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" pip install llama-cpp-python
"""

import argparse
import statistics
import subprocess
import sys
import time
from pydoc_data.topics import topics

import llama_cpp
import numpy as np
from llama_files import file_of, folder_of

import tilec
from tilec.frontend.syntax.reading import bundled_directory
from tilec_runtime.platform.cpu import default_threads

sys.path.append(str(bundled_directory() / "llama"))
from llama_model import Model
from llama_tokens import Vocabulary

USUAL = [f"{size}-{kind}" for size in ("135M", "360M") for kind in ("F16", "Q8_0", "Q4_0", "Q4_K_M")]
TEXT = " ".join(" ".join(topics[name] for name in ("execmodel", "types", "specialnames")).split())
THREADS, TOKENS_TIMED, SETTLING = default_threads(), 24, 0.05
OUR_START = """
import sys; sys.path.append({folder!r})
import numpy, tilec
resident = lambda name: int(open("/proc/self/status").read().split(name)[1].split()[0]) << 10
python = resident("VmRSS:")
from llama_model import Model
model = Model({path!r})
model.forward({tokens})
print(resident("VmHWM:") - python - 2 * sum(keys[:, : model._filled].nbytes for keys, _ in model._cache))
"""
THEIR_START = """
import llama_cpp
llama_cpp.Llama({path!r}, n_threads={threads}, n_threads_batch={threads}, verbose=False).eval({tokens})
"""


class Theirs:
    """With our model's interface."""

    def __init__(self, path, context, **options):
        threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
        self.model = llama_cpp.Llama(str(path), n_ctx=context, verbose=False, **threads, **options)

    def forward(self, tokens, start=0):
        self.model.n_tokens = start
        self.model.eval(tokens)


def timed(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def rates(models, tokens, length, rounds):
    """For each model, the tokens a second of the prompt and of those after it, and the GB/s that memory is read at."""
    add_up, memory = tilec.loads("@jit\ndef k(x):\n    return amax(x)").k, np.ones(1 << 27, np.int32)
    prompts, singles, reads = [[] for _ in models], [[] for _ in models], []
    for turn in range(rounds + 1):
        for model, own_prompts, own_singles in zip(models, prompts, singles, strict=True):
            if turn or model is models[0]:  # Ours builds its kernels in the first.
                time.sleep(SETTLING)
                own_prompts += [timed(model.forward, tokens[:length])] * bool(turn)
                times = [timed(model.forward, [tokens[at]], at) for at in range(length, length + TOKENS_TIMED)]
                own_singles += times * bool(turn)
        reads.append(min(timed(add_up, memory) for _ in range(3)))
    median = statistics.median
    return [length / median(t) for t in prompts], [1 / median(t) for t in singles], memory.nbytes / median(reads)


def perplexity(logits, tokens):
    wide = logits[: len(tokens) - 1].astype(np.float64)
    totals = np.log(np.exp(wide - wide.max(1, keepdims=True)).sum(1)) + wide.max(1)
    return np.exp((totals - wide[np.arange(len(wide)), tokens[1:]]).mean())


def in_new_process(script, path, tokens):
    text = script.format(folder=str(bundled_directory() / "llama"), path=str(path), tokens=tokens, threads=THREADS)
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", text], stderr=subprocess.DEVNULL)
    return time.perf_counter() - start, printed


def report(name, length, rounds):
    path = file_of(*name.split("-"))
    ours, size = Model(path), path.stat().st_size
    peers = [Theirs(path, length + 256, flash_attn=fused) for fused in (True, False)]
    tokens = Vocabulary.in_gguf(ours.metadata).tokenizer.encode(TEXT).ids
    assert tokens == peers[0].model.tokenize(TEXT.encode(), add_bos=False), "the tokenisers disagree"
    (prompt, *their_prompts), (single, *their_singles), read = rates([ours, *peers], tokens, length, rounds)
    scorer = Theirs(path, 1024, logits_all=True)
    scorer.forward(tokens[:1024])
    own, theirs = (
        perplexity(each, tokens[:1024]) for each in (ours.forward(tokens[:1024], 0, False), scorer.model.scores)
    )
    del ours, peers, scorer
    starts = [[in_new_process(script, path, tokens[:8])[0] for script in (OUR_START, THEIR_START)] for _ in range(5)]
    start, their_start = map(statistics.median, zip(*starts, strict=True))
    resident = int(in_new_process(OUR_START, path, tokens[:512])[1])
    print(
        f"| {name} | {prompt:.0f} | {prompt / max(their_prompts):.2f} | {single:.1f} | "
        f"{single / max(their_singles):.2f} | {single * size / read:.0%} "
        f"| {own:.2f}, {own / theirs - 1:+.2%} | {resident / size:.2f} "
        f"| {start:.2f} s, {start / their_start:.2f} |",
        flush=True,
    )


def against_transformers():
    import torch
    from transformers import LlamaForCausalLM

    folder = folder_of("135M")
    tokens = Vocabulary.in_folder(folder).tokenizer.encode(TEXT).ids[:300]
    with torch.no_grad():
        expected = (
            LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor([tokens])).logits[0].numpy()
        )
    error = np.abs(Model(folder).forward(tokens, last_only=False) - expected).max() / np.ptp(expected)
    print(f"Unrounded, the logits of 135M are within {error:.1e} of their range of transformers'.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--prompt", type=int, default=512, help="its length")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| File | Prompt | Ratio | Token | Ratio | Of the read speed | Perplexity | Memory | Start |")
    for name in options.files or USUAL:
        report(name, options.prompt, options.rounds)
    if not options.files:
        against_transformers()


if __name__ == "__main__":
    main()
