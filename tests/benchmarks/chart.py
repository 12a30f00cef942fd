"""Draws the ratios of a whole run, for the README."""

import matplotlib.pyplot as plt


def draw(ratios, title, path):
    """`ratios` maps a row's name to its ratio and its fastest peer."""
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tilec", "font.size": 9})
    names, longest = list(ratios)[::-1], 5
    figure, axes = plt.subplots(figsize=(7.5, 0.23 * len(names) + 0.9), layout="constrained")
    lengths = [min(ratios[name][0], longest) for name in names]
    bars = axes.barh(names, lengths, color=["#2f7fc1" if length >= 1 else "#e9a23b" for length in lengths])
    axes.bar_label(bars, [f"{ratios[name][0]:.2f}x {ratios[name][1]}" for name in names], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, longest + 1.6), xticks=range(longest + 1), ylim=(-0.6, len(names) - 0.4), title=title)
    axes.set_xlabel(f"the fastest peer's time over tilec's (bars end at {longest})")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
