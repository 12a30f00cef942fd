"""Draws the ratios of a group of rows, for the manual."""

import math

import matplotlib.pyplot as plt

WON, LOST = "#2f7fc1", "#e9a23b"


def draw(ratios, title, path):
    """`ratios` maps a row's name to its ratio and its fastest peer. Bars start at a tie, and a loss points left."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilec", "font.size": 9})
    names = list(ratios)[::-1]
    values = [ratios[name][0] for name in names]
    figure, axes = plt.subplots(figsize=(7.5, 0.23 * len(names) + 0.9), layout="constrained")
    axes.set_xscale("log", base=2)
    axes.barh(names, [value - 1 for value in values], left=1, color=[WON if value >= 1 else LOST for value in values])
    for place, (name, value) in enumerate(zip(names, values, strict=True)):
        label = f"{value:.2f}x {ratios[name][1]}"
        axes.annotate(label, (max(value, 1), place), (3, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    low, high = math.floor(math.log2(min(*values, 0.5))), math.ceil(math.log2(max(*values, 2)))
    ticks = [2.0**power for power in range(low, high + 1)]
    axes.set_xticks(ticks, [f"{tick:g}" if tick >= 1 else f"1/{1 / tick:g}" for tick in ticks])
    room_for_labels = 2 ** (0.35 * (high - low))
    axes.set(xlim=(ticks[0], ticks[-1] * room_for_labels), ylim=(-0.6, len(names) - 0.4), title=title)
    axes.set_xlabel("the fastest peer's time over tilec's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
    plt.close(figure)
