"""The `physical` hydrogen against Sheth-Tormen and the halo model, from each box's diagnostics."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.analysis.bao.boxes import jackknife
from pipeline.analysis.validation.check import Check, Finding, Plot, allowance, worst
from pipeline.config import Config
from pipeline.cosmology.mass_function import MassFunction
from pipeline.hydrogen.diagnostics import LINEAR_K
from pipeline.hydrogen.halo_model import HaloHydrogen

MASS_RANGE = (1e10, 1e14)  # Msun/h
# Over the halo model's. It is 1.25 to 1.65 at z = 1, which spans IllustrisTNG's 1.49.
BIAS_RANGE = (0.91, 1.21)
FEWEST_PLOTTED_HALOS = 100

Sums = Mapping[str, np.ndarray]
"""Each diagnostic, with the box as its first axis."""


def check_hydrogen(
    diagnostics: Sequence[Mapping[str, Any]], config: Config, mass_function: MassFunction
) -> Iterator[Finding]:
    settings, boxes = config.hydrogen, len(diagnostics)
    sums = {name: np.array([box[name] for box in diagnostics]) for name in diagnostics[0]}
    omega, bias = HaloHydrogen.at(config.box.redshift, settings).omega_and_bias(mass_function)
    # The calibration boxes' own chance is shared by every box, so the scatter does not show it.
    widening = np.sqrt(1 + boxes / settings.calibration_boxes)

    mean, error = jackknife(np.mean, sums["omega_hi"])
    slack = float(allowance(widening * error, boxes))
    yield Check.within("Ω_HI", "halo model", float(mean), omega, 0.05, slack)
    yield from _abundance(sums, config.box.size**3, mass_function, widening)
    # Halos of one cosmology in the matter of another have no predicted bias.
    # Nor has hydrogen that follows a power of the density.
    if config.hydrogen_cosmology == config.cosmology and settings.diffuse_exponent == 1:
        yield from _clustering(sums, config, bias + settings.diffuse_fraction * (1 - bias))
        yield _halo_bias(sums, mass_function)


def _abundance(
    sums: Sums, volume: float, mass_function: MassFunction, widening: float
) -> Iterator[Finding]:
    edges, counts, join = sums["mass_edges"][0], sums["halo_counts"], sums["subgrid_bins"][0]
    mass, boxes = np.sqrt(edges[:-1] * edges[1:]), len(counts)
    # Far up the exponential tail the expected count underflows.
    expected = np.maximum(-np.diff(mass_function.above(edges)) * volume, 1e-30)

    def mean_and_allowance(values: np.ndarray, poisson: np.ndarray | float) -> tuple[Any, Any]:
        mean, error = jackknife(lambda kept: kept.mean(axis=0), values)
        floor = allowance(np.sqrt(poisson / boxes))
        return mean, widening * np.maximum(allowance(error, boxes), floor)

    ratio, slack = mean_and_allowance(counts / expected, 1 / expected)
    inside = np.flatnonzero((mass > MASS_RANGE[0]) & (mass < MASS_RANGE[1]))
    checks = {i: Check.within("", "Sheth-Tormen", ratio[i], 1, 0.1, slack[i]) for i in inside}
    # Rare halos would swamp the verdict on the common ones, so they get a row of their own.
    first_swamped = next((n for n, i in enumerate(inside) if checks[i].swamped), len(inside))
    for bins in np.split(inside, [first_swamped]):
        if len(bins):
            name = f"Mass function, worst bin: {edges[bins[0]]:.1e} to {edges[bins[-1] + 1]:.1e}"
            yield replace(worst(checks[i] for i in bins), name=name)
    if join:
        sides = slice(join - 1, join + 1)
        steps = np.diff((counts / expected)[:, sides])[:, 0]
        step, margin = mean_and_allowance(steps, np.sum(1 / expected[sides]))
        name = f"Mass function, step at the join: {edges[join]:.1e}"
        yield Check.within(name, "0", float(step), 0, 0.1, float(margin))
    shown = expected * boxes > FEWEST_PLOTTED_HALOS
    yield Plot(
        "Mass function / Sheth-Tormen",
        "M [Msun/h]",
        mass[shown],
        ratio[shown],
        np.ones(shown.sum()),
        ("sub-grid and resolved, with allowance", "Sheth-Tormen"),
        slack[shown],
    )


def _clustering(sums: Sums, config: Config, bias: float) -> Iterator[Check]:
    def kaiser_terms(matter: np.ndarray, hi: np.ndarray, apparent: np.ndarray) -> list[float]:
        """The HI's bias and μ² term, and how far that is from the matter's."""
        m0, m1, m2 = matter.sum(axis=0)
        crosses = np.column_stack([hi.sum(axis=0)[:2], apparent.sum(axis=0)[:2]])
        (b, _), (f, matter_f) = np.linalg.solve([[m0, m1], [m1, m2]], crosses)
        return [b, f, f - matter_f]

    moments = [sums[f"{name}_moments"] for name in ("matter", "hi", "apparent")]
    (b, f, difference), errors = jackknife(kaiser_terms, *moments)
    slack = allowance(errors, len(moments[0]))
    if 2 * np.pi / config.box.size > LINEAR_K:
        slack[:] = np.inf  # The box holds no linear mode.
    low, high = BIAS_RANGE
    yield Check("HI bias", f"{low} to {high} × halo model", b, low * bias, high * bias, slack[0])
    # Fingers of God lower the μ² term on purpose.
    if not config.hydrogen.velocity_dispersion and config.hydrogen.width_scale <= 1:
        yield Check.within("μ² term of HI × matter", "matter's", f, f - difference, 0.1, slack[2])


def _halo_bias(sums: Sums, mass_function: MassFunction) -> Plot:
    edges, counts = sums["mass_edges"][0], sums["halo_counts"]
    shown = (counts.sum(axis=0) > FEWEST_PLOTTED_HALOS) & (counts > 0).all(axis=0)
    mass = np.sqrt(edges[:-1] * edges[1:])[shown]
    bias, error = jackknife(
        lambda probed, weights: probed.sum(axis=0) / weights.sum(axis=0),
        sums["halo_overdensity"][:, shown],
        counts[:, shown] * sums["matter_moments"][:, :1],
    )
    labels = ("sub-grid and resolved, ± 1σ", "Sheth-Tormen")
    return Plot("Halo bias", "M [Msun/h]", mass, bias, mass_function.bias(mass), labels, error)
