"""Models whose calls take turns among several graphs: a server's batches of 1 and 3, and `generate()`.

Each has a process of its own, in which eager mode, the backend's default and frozen weights share one model.
"""

import argparse
import copy
import gc
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import torch
import transformers as hf

ROUNDS, SETTLING = 8, 0.1


def server():
    model = hf.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    batches = [torch.randint(1000, 30000, (rows, 32)) for rows in (1, 3) * 10]
    return model, lambda model: torch.cat([model(batch)[0] for batch in batches])


def generation():
    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = hf.AutoTokenizer.from_pretrained("distilbert/distilgpt2")(
        "A compiler is a program that", return_tensors="pt"
    )
    return model, lambda model: model.generate(**prompt, min_new_tokens=40, max_new_tokens=40, do_sample=False)


WORK = {"server": server, "generate": generation}


def private_megabytes():
    """Without the pages of mapped files, in which the model's own weights lie."""
    gc.collect()
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon"))
    return int(line.split()[1]) / 1024


@torch.no_grad()
def measure(name):
    torch.manual_seed(0)
    model, run = WORK[name]()
    sides = {"eager": model, "default": copy.copy(model), "frozen": copy.copy(model)}
    for side in ("default", "frozen"):
        sides[side].compile(backend="tilec", options={"strict": True, "freeze": side == "frozen"})
    expected, times, growth = run(model), {side: [] for side in sides}, dict.fromkeys(sides, 0)
    for _ in range(ROUNDS):
        for side, each in sides.items():
            before = private_megabytes()
            time.sleep(SETTLING)  # for the last side's threads to stop spinning
            start = time.perf_counter()
            result = run(each)
            times[side].append(time.perf_counter() - start)
            torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
            growth[side] += private_megabytes() - before
    weights = sum(weight.nbytes for weight in model.parameters()) / 2**20
    for side, (first, second, *later) in times.items():
        ratio = statistics.median(times["eager"][2:]) / statistics.median(later)
        cells = f"{first:.1f}", f"{second * 1e3:.0f}", f"{statistics.median(later) * 1e3:.0f}", f"{ratio:.2f}"
        print(f"| {name} | {side} | {' | '.join(cells)} | {growth[side]:.0f} | {weights:.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=WORK)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        warnings.simplefilter("ignore")
        hf.logging.set_verbosity_error()
        hf.logging.disable_progress_bar()
        torch._dynamo.config.recompile_limit *= 2  # Two sides share it.
        torch._dynamo.config.fail_on_recompile_limit_hit = True
        measure(*options.work)
        return
    print("| Work | Side | First round, s | Second, ms | Later ones | Ratio | Memory gained, MiB | Weights |")
    print("|---" * 8 + "|", flush=True)
    for name in options.work:
        subprocess.run([sys.executable, __file__, name, "--here"], check=True)


if __name__ == "__main__":
    main()
