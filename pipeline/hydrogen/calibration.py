"""The tables that a recipe needs, made once from reserved boxes and shared by every other.

Normalising each box to Sheth-Tormen by itself would erase cosmic variance, and the difference
between twins.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from pipeline.config.physics import Hydrogen
from pipeline.cosmology.background import mean_density
from pipeline.cosmology.mass_function import MassFunction
from pipeline.hydrogen.halo_model import HaloHydrogen
from pipeline.hydrogen.matter import MatterFields
from pipeline.hydrogen.subgrid import DENSITY_NODES, count_nodes
from pipeline.mesh.grid import Grid

BIN_DEX = 0.1
# A TSC density is a mean over this many cells: 1/∫W². Conditioning on one cell's mass instead
# would crowd the heavier sub-grid halos into the densest cells, and double their bias.
CLOUD_VOLUME = (20 / 11) ** 3
# Abundance matching needs this many halos above a rung; rarer ones keep the last rung's ratio.
RUNG_HALOS = 30
RUNGS_PER_DEX = 8


@dataclass(frozen=True, eq=False)
class Census:
    """What one box contributes. It serves any hydrogen."""

    cells: np.ndarray
    """The number at each of DENSITY_NODES."""
    n_particles: np.ndarray
    mass: np.ndarray
    particle_mass: float


@dataclass(frozen=True, eq=False)
class Calibration:
    mass_edges: np.ndarray
    """Of the sub-grid bins, from M_hard to the join with the catalogue, in Msun/h."""
    rates: np.ndarray
    """Mean halos in a cell, by density node and bin."""
    hi_mass: np.ndarray
    """Mean M_HI of a halo in each bin."""
    rung_particles: np.ndarray
    rung_mass: np.ndarray
    """The Sheth-Tormen mass that is as abundant as halos of `rung_particles` members."""

    def matched_mass(self, members: np.ndarray) -> np.ndarray:
        log_ratio = np.log(self.rung_mass / self.rung_particles)
        return members * np.exp(np.interp(np.log(members), np.log(self.rung_particles), log_ratio))


def sampled_density(matter: MatterFields, settings: Hydrogen) -> np.ndarray:
    return matter.density if settings.recipe == "physical" else matter.apparent_density


def take_census(matter: MatterFields, halos: xr.Dataset, particle_mass: float) -> Census:
    cells = count_nodes(matter.density)
    return Census(cells, halos.n_particles.values, halos.mass.values, particle_mass)


def calibrate(
    censuses: Sequence[Census],
    grid: Grid,
    settings: Hydrogen,
    mass_function: MassFunction,
    min_particles: int,
) -> Calibration:
    hydrogen = HaloHydrogen.at(1 / mass_function.scale_factor - 1, settings)
    rungs, rung_mass = _match_abundance(censuses, grid, mass_function, min_particles)
    found = np.concatenate([census.mass for census in censuses])
    join = rung_mass[0]
    if settings.recipe == "paper" and np.any(found > 0):
        join = found[found > 0].min()
    join = max(join, hydrogen.m_hard)
    bins = int(np.ceil(np.log10(join / hydrogen.m_hard) / BIN_DEX))
    edges = np.geomspace(hydrogen.m_hard, join, bins + 1)

    expected, hi_mass = bin_contents(edges, hydrogen, mass_function)
    volume = grid.cell_size**3
    density = DENSITY_NODES[:, None]
    cell_mass = density * volume * mean_density(mass_function.cosmology)
    if settings.recipe == "physical":
        cell_mass *= CLOUD_VOLUME
    mass, weight = _quadrature(edges[:-1], np.clip(cell_mass, edges[:-1], edges[1:]))
    conditional = mass_function.conditional_density(mass, cell_mass[..., None], density[..., None])
    rates = volume * (weight * conditional).sum(-1)
    rates[0] = 0  # The lowest node stands for empty cells.
    if settings.recipe == "physical":
        rates *= density
        cells = np.sum([census.cells for census in censuses], axis=0)
        rates = _normalised(rates, cells, expected * volume)
    return Calibration(edges, rates, hi_mass, rungs, rung_mass)


def bin_contents(
    edges: np.ndarray, hydrogen: HaloHydrogen, mass_function: MassFunction
) -> tuple[np.ndarray, np.ndarray]:
    """The number density of the halos in each bin of mass, and their mean M_HI."""
    mass, weight = _quadrature(edges[:-1], edges[1:])
    abundance = weight * mass_function.density(mass)
    expected = abundance.sum(-1)
    return expected, (abundance * hydrogen(mass)).sum(-1) / np.maximum(expected, 1e-300)


def _normalised(rates: np.ndarray, cells: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Scale each bin so that its mean over `cells` is `target`."""
    # A rare bin's rate rises so steeply that a denser cell than any seen here would be flooded.
    densest = np.flatnonzero(cells)[-1]
    ceiling = np.outer(DENSITY_NODES[densest:] / DENSITY_NODES[densest], rates[densest])
    rates = np.vstack([rates[:densest], np.minimum(rates[densest:], ceiling)])
    mean = (cells[:, None] * rates).sum(0) / cells.sum()
    return target * np.divide(rates, mean, out=np.zeros_like(rates), where=mean > 0)


def _match_abundance(
    censuses: Sequence[Census], grid: Grid, mass_function: MassFunction, min_particles: int
) -> tuple[np.ndarray, np.ndarray]:
    members = np.sort(np.concatenate([census.n_particles for census in censuses]))
    rungs = np.unique(np.rint(min_particles * 10 ** np.arange(0, 7, 1 / RUNGS_PER_DEX)))
    above = len(members) - np.searchsorted(members, rungs)
    usable = above >= RUNG_HALOS
    if not usable.any():
        return rungs[:1], rungs[:1] * censuses[0].particle_mass
    return rungs[usable], mass_function.mass_at(above[usable] / (len(censuses) * grid.size**3))


def _quadrature(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre masses and weights in ln M across each interval, along a new last axis."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    half_width = np.log(high / low)[..., None] / 2
    return low[..., None] * np.exp(half_width * (nodes + 1)), half_width * weights
