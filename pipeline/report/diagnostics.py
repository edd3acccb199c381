"""Figures about the run itself: its training, its observing time and its validation."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pipeline.analysis.error_tests import BIN, HIGHEST_K, LEVELS
from pipeline.analysis.validation.check import Plot
from pipeline.config.suites import WIGGLE
from pipeline.report.canvas import (
    COLOURS,
    K_LABEL,
    TITLES,
    arrays,
    legend,
    logarithmic,
    panels,
)

HARDSHIPS = {
    "flagged_fraction": "share of the channels flagged at random",
    "gain_error": "gain error",
    "buffer": "delay cut above the wedge [h/Mpc]",
}


def training(histories: Mapping[str, list[dict[str, Any]]]) -> Figure:
    figure, (row,) = panels(1, 2, 3.0)
    for axes, (case, history) in zip(row, histories.items(), strict=True):
        steps = [record["step"] for record in history]
        for key, label, line in (
            ("loss", "training", ".-"),
            ("validation_loss", "validation", "o:"),
        ):
            losses = np.array([record[key] for record in history], float)
            axes.plot(steps, losses, line, color=COLOURS[case], mfc="white", label=label)
        axes.set(title=TITLES[case], xlabel="step", ylabel="loss")
        legend(axes)
    return figure


def observing_time(observations: Sequence[Mapping[str, Any]]) -> Figure:
    """From the results of observations that differ in their hours alone, shortest first."""
    figure, ((cost, correlation),) = panels(1, 2, 3.6)
    hours = [results["observing_time"]["hours_per_pointing"] for results in observations]
    cases = [results["suites"][WIGGLE]["noisy"] for results in observations]
    ratios = [case["against_true"]["alpha_error_ratio"] for case in cases]
    value, error = (np.array([ratio[key] for ratio in ratios], float) for key in ("value", "error"))
    cost.errorbar(hours, value, error, fmt="o-", color=COLOURS["noisy"])
    cost.plot(hours, np.ones(len(hours)), color=COLOURS["aside"], linewidth=0.6)
    cost.set(xlabel="hours on each pointing", ylabel="σ_α restored / σ_α true")
    for time, case in zip(hours, cases, strict=True):
        table = arrays(case["shells"])
        correlation.plot(table["k"], table["correlation"], label=f"{time:g} h")
    correlation.set(xlabel=K_LABEL, ylabel="r(k)")
    legend(correlation)
    for axes in (cost, correlation):
        logarithmic(axes, "x")
    return figure


def hardships(table: Mapping[str, Any]) -> Figure:
    figure, (row,) = panels(1, len(HARDSHIPS), 3.0, sharey=True)
    for axes, (name, label) in zip(row, HARDSHIPS.items(), strict=True):
        ticks = [f"{value:g}" for value in table[name]["values"]]
        curves = np.array(table[name]["correlation"], float).T
        for (low, high), curve in zip(pairwise(table["k_edges"]), curves, strict=True):
            axes.plot(ticks, curve, "o-", label=f"k from {low:g} to {high:g}")
        axes.set(xlabel=label)
    row[0].set(ylabel="r")
    legend(row[0])
    return figure


def coverage(boxes: Sequence[Mapping[str, Any]]) -> Figure:
    """From each box's `measure_errors`."""
    figure, ((shares, fifths, modes),) = panels(1, 3, 3.3)
    each = {name: np.array([box[name] for box in boxes], float) for name in boxes[0]}
    style: dict[str, Any] = {"color": COLOURS["noisy"], "marker": "o", "markersize": 4}
    shares.plot(LEVELS, each["coverage"].T, color=COLOURS["aside"], linewidth=0.3)
    shares.plot(LEVELS, each["coverage"].mean(axis=0), **style)
    shares.plot((0, 1), (0, 1), "--", color=COLOURS["true"], linewidth=0.8)
    shares.set(xlabel="the interval's level", ylabel="share of the true cells within it")

    names = ["1", "2", "3", "4", "5", "by flags"]
    groups = np.column_stack([each["coverage_by_fifth"], each["coverage_beside_flags"]])
    fifths.plot(names, groups.mean(axis=0), linestyle="none", **style)
    fifths.axhline(0.68, linestyle="--", color=COLOURS["true"], linewidth=0.8)
    fifths.set(
        xlabel="fifth by restored density", ylabel="share within the 68% interval", ylim=(0.4, 1)
    )

    ratios = np.sqrt(each["mode_variance_ratio"].mean(axis=0)).reshape(round(HIGHEST_K / BIN), -1)
    shown = modes.imshow(
        ratios.T, "RdBu_r", vmin=0.7, vmax=1.3, origin="lower", extent=(0, HIGHEST_K) * 2
    )
    modes.set(xlabel="k⊥ [h/Mpc]", ylabel="k∥ [h/Mpc]")
    figure.colorbar(shown, ax=modes, label="true over predicted error")
    return figure


def validation(plots: Sequence[Plot]) -> Figure:
    rows = -(-len(plots) // 2)
    figure, grid = panels(rows, 2, 3.0 * rows)
    for axes, plot in zip(grid.flat, plots, strict=False):
        measured, expected = plot.labels
        line = "-" if plot.error is None else "."
        axes.errorbar(plot.x, plot.measured, plot.error, fmt=line, lw=1.2, label=measured)
        axes.plot(plot.x, plot.expected, "--", color=COLOURS["aside"], label=expected)
        axes.set(title=plot.title, xlabel=plot.x_label)
        logarithmic(axes, "x")
        if plot.log_y:
            logarithmic(axes, "y")
        legend(axes)
    for axes in grid.flat[len(plots) :]:
        axes.remove()
    return figure
