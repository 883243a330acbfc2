"""Draws the speed-ups of a run: plot.py RESULTS.json PLOT.svg"""

import argparse
from pathlib import Path

from common import Case
from matplotlib import rc_context
from matplotlib.figure import Figure
from report import Results

COLOURS = ["#1f6fd0", "#f2a03d", "#2fa37c", "#a86ad9"]


def series_of(case: Case) -> str:
    batch = "batch 1" if case.batch == 1 else "large batch"
    return f"{batch}, {case.threads} thread{'s' * (case.threads > 1)}" if case.threads else batch


def draw(results: Results) -> Figure:
    cases = [case for case in results.cases if case.speed_up]
    networks = list(dict.fromkeys(case.network for case in cases))
    series = list(dict.fromkeys(map(series_of, cases)))
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    axes = figure.subplots()
    width = 0.8 / len(series)
    for index, name in enumerate(series):
        chosen = [case for case in cases if series_of(case) == name]
        places = [networks.index(case.network) - 0.4 + (index + 0.5) * width for case in chosen]
        bars = axes.bar(places, [case.speed_up for case in chosen], width, label=name, color=COLOURS[index % 4])
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.axhline(1, color="#333333", linewidth=1, linestyle="--", label="the fastest peer")
    axes.set_xticks(range(len(networks)), networks, fontsize=9)
    axes.set_ylabel("speed-up over the fastest peer")
    axes.set_title(f"{results.device}, {results.precision}: geometric mean {results.geometric_mean():.2f}x")
    axes.margins(y=0.2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=len(series) + 1, loc="upper right")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("plot", type=Path)
    options = parser.parse_args()
    with rc_context({"svg.fonttype": "none"}):
        draw(Results.load(options.results)).savefig(options.plot, dpi=130)
